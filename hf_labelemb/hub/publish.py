"""Uploading a model to the Hub: a fresh, clean folder, in one commit."""

import logging
import shlex
import shutil
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from huggingface_hub import CommitInfo, CommitOperationAdd, HfApi, get_token
from huggingface_hub.errors import HFValidationError
from huggingface_hub.utils import validate_repo_id

from hf_labelemb.models.base import ZooModel
from hf_labelemb.models.errors import InputError
from hf_labelemb.persistence.saving import save_folder

logger = logging.getLogger(__name__)


def _reason(error: Exception) -> str:
    return " ".join(str(error).split()).rstrip(".") or type(error).__name__


@dataclass(frozen=True)
class Destination:
    """Where a model goes. Making one checks all that needs no network. `private` applies to a new repository."""

    repo_id: str
    private: bool = True
    tag: str | None = None
    token: str | None = field(default=None, repr=False)
    branch: str | None = None

    def __post_init__(self) -> None:
        try:
            validate_repo_id(self.repo_id)
        except HFValidationError as error:
            raise InputError(f"{self.repo_id!r} cannot name a repository; use org/name. {_reason(error)}.") from None
        if not (self.token or get_token()):
            raise InputError("Publishing needs a Hub token that may write. Run `hf auth login`, or set HF_TOKEN.")

    def prepare(self) -> str:
        """Create the repository if it is new, which proves that the token may write there. Returns its full id."""
        api = HfApi(token=self.token)
        try:
            repo_id = api.create_repo(self.repo_id, private=self.private, exist_ok=True).repo_id
            tags = [ref.name for ref in api.list_repo_refs(repo_id).tags] if self.tag else []
        except Exception as error:  # the Hub, the network and the client each raise types of their own
            raise InputError(
                f"Cannot write to {self.repo_id} on the Hub: {_reason(error)}. Check the name, token and network."
            ) from error
        if self.tag in tags:
            raise InputError(f"{repo_id} already has the tag {self.tag!r}. Choose another tag.")
        return repo_id


def publish(
    model: ZooModel,
    tokenizer: Any,
    destination: Destination,
    saved_at: str | Path | None = None,
    message: str | None = None,
) -> CommitInfo:
    """Upload the model. If that fails, it stays at `saved_at`, or without one in a folder that the error names."""
    scratch, keep = Path(tempfile.mkdtemp(prefix="labelemb-")), False
    folder = scratch / "model"
    try:
        save_folder(model, tokenizer, folder, destination.repo_id)
        try:
            if (repo_id := destination.prepare()) != destination.repo_id:  # the Hub has added the owner's name
                save_folder(model, tokenizer, folder, repo_id)
            return _upload(folder, repo_id, destination, message or f"Upload {type(model).__name__}")
        except Exception as error:  # whatever stopped it, hours of training must not be lost
            keep = saved_at is None
            command = ["labelemb", "push", str(saved_at or folder), destination.repo_id]
            command += ["--public"] * (not destination.private)
            command += ["--tag", destination.tag] if destination.tag else []
            raise InputError(
                f"The upload failed: {_reason(error)}.\nThe model is at {saved_at or folder}. "
                f"To try again:\n  {shlex.join(command)}"
            ) from error
    finally:
        if not keep:
            shutil.rmtree(scratch)


def _upload(folder: Path, repo_id: str, destination: Destination, message: str) -> CommitInfo:
    api = HfApi(token=destination.token)
    private = api.model_info(repo_id).private
    if private != destination.private:
        logger.warning(f"{repo_id} is {'private' if private else 'public'} already, and stays so.")
    # Not `upload_folder`, which may spread the files over several commits.
    files = [CommitOperationAdd(path.name, path) for path in sorted(folder.iterdir())]
    commit = api.create_commit(repo_id, files, commit_message=message, revision=destination.branch)
    if destination.tag:
        api.create_tag(repo_id, tag=destination.tag, revision=commit.oid)
    logger.info(f"Published {api.endpoint}/{repo_id} ({'private' if private else 'public'}).")
    return commit
