"""Uploading a model to the Hub: a fresh, clean folder, in one commit."""

import logging
import shlex
import tempfile
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from huggingface_hub import (
    CommitInfo,
    CommitOperationAdd,
    CommitOperationDelete,
    HfApi,
    ModelCard,
    ModelCardData,
    get_token,
)
from huggingface_hub.errors import HFValidationError
from huggingface_hub.utils import validate_repo_id

from hf_labelemb.cards.details import NO_LINKS, CardDetails, Links, details_of
from hf_labelemb.hub.space import write_static_space
from hf_labelemb.models.errors import InputError, quoted
from hf_labelemb.models.zoo_model import ZooModel
from hf_labelemb.persistence.ownership import RECORD, holds_model, holds_twin, recorded_files
from hf_labelemb.persistence.saving import save_folder

if TYPE_CHECKING:
    from hf_labelemb.persistence.stock_export import Twin

logger = logging.getLogger(__name__)

Kind = Literal["model", "twin", "space"]  # the fields of `Links`
_FLAGS = {"model": [], "twin": ["--stock"], "space": ["--static-space"]}
# What the Hub's own pages put into a new repository.
_STARTER_FILES = {".gitattributes", "README.md", "LICENSE", "LICENSE.md", "LICENSE.txt"}
# Whoever wrote these, a loader would take them for part of the new model.
_PARTS_OF_A_MODEL = (
    *("model*.safetensors*", "runtime.safetensors", "pytorch_model*.bin*", "adapter_*.safetensors", "onnx/*.onnx"),
    *("adapter_config.json", "added_tokens.json", "special_tokens_map.json", "modeling_*.py", "training_args.bin"),
)


def _reason(error: Exception) -> str:
    return " ".join(str(error).split()).rstrip(".") or type(error).__name__


@dataclass(frozen=True)
class _Repository:
    """A repository as it is before a push."""

    id: str
    sha: str | None
    private: bool | None
    replaced: set[str]  # the files of the model that it holds


@dataclass(frozen=True)
class Destination:
    """Where a model goes. Making one checks all that needs no network.

    Args:
        repo_id: org/name, or a name under the token's user.
        private: applies to a new repository.
        tag: a new tag for the commit.
        token: by default the one that the Hub's client finds.
        branch: by default `main`. A new one is created.
        kind: what goes there: the model with its code, its stock twin, or a static Space with the twin.
    """

    repo_id: str
    private: bool = True
    tag: str | None = None
    token: str | None = field(default=None, repr=False)
    branch: str | None = None
    kind: Kind = "model"

    def __post_init__(self) -> None:
        try:
            validate_repo_id(self.repo_id)
        except HFValidationError as error:
            raise InputError(f"{self.repo_id!r} cannot name a repository; use org/name. {_reason(error)}.") from None
        if not (self.token or get_token()):
            raise InputError("Publishing needs a Hub token that may write. Run `hf auth login`, or set HF_TOKEN.")

    @property
    def repo_type(self) -> str:
        return "space" if self.kind == "space" else "model"

    def prepare(self, details: CardDetails | None = None) -> str:
        """Find out now whatever would make the Hub refuse a push, and create the repository if it is new.

        Args:
            details: what the card will say, for the Hub to check.

        Returns:
            The repository's full id.
        """
        return self._open(details or CardDetails()).id

    def _open(self, details: CardDetails) -> _Repository:
        api, repo_type = HfApi(token=self.token), self.repo_type
        try:
            _check_card(details)
            sdk = "static" if self.kind == "space" else None
            created = api.create_repo(
                self.repo_id, repo_type=repo_type, private=self.private, space_sdk=sdk, exist_ok=True
            )
            repo_id = created.repo_id
            api.auth_check(repo_id, repo_type=repo_type, write=True)  # `exist_ok` hides that a token may only read
            if self.tag and self.tag in [ref.name for ref in api.list_repo_refs(repo_id, repo_type=repo_type).tags]:
                raise InputError(f"{repo_id} already has the tag {self.tag!r}. Choose another tag.")
            if self.branch:
                api.create_branch(repo_id, branch=self.branch, repo_type=repo_type, exist_ok=True)
            info: Any = api.repo_info(repo_id, repo_type=repo_type, revision=self.branch)
            names = {file.rfilename for file in info.siblings or ()}
            if sdk and len(api.list_repo_commits(repo_id, repo_type=repo_type)) == 1:
                names -= {"index.html", "style.css"}  # a new Space comes with a sample page
            with tempfile.TemporaryDirectory(prefix="labelemb-") as scratch:
                for name in names & {"config.json", RECORD}:
                    api.hf_hub_download(repo_id, name, repo_type=repo_type, revision=info.sha, local_dir=scratch)
                return _Repository(repo_id, info.sha, info.private, self._replaced(names, Path(scratch)))
        except InputError:
            raise
        except Exception as error:  # the Hub, the network and the client each raise types of their own
            raise InputError(
                f"Cannot write to {self.repo_id} on the Hub: {_reason(error)}. Check the name and the network, and "
                "that the token may write there."
            ) from error

    def _replaced(self, names: set[str], copies: Path) -> set[str]:
        """Of a repository's files, those of the model that this push follows. `copies` has its config and record."""
        if not (others := names - _STARTER_FILES):
            return set()
        holds = "twin" if holds_twin(copies) else "model" if holds_model(copies) else None
        if holds is None:
            raise InputError(
                f"{self.repo_id} holds files that hf_labelemb did not publish: {quoted(sorted(others), 4)}. "
                "Choose another name, or delete them on the Hub first."
            )
        if (holds == "model") != (self.kind == "model"):
            contents = "a model with its code" if holds == "model" else "a stock twin"
            raise InputError(
                f"{self.repo_id} holds {contents}, which this push would remove. A model and its twin each need a "
                "repository of their own, such as org/name and org/name-stock."
            )
        parts = {name for name in names if any(fnmatchcase(name, pattern) for pattern in _PARTS_OF_A_MODEL)}
        return parts | (names & recorded_files(copies))


def _check_card(details: CardDetails) -> None:
    """The Hub takes only the licences and languages that it knows."""
    if not (stated := {key: value for key in ("license", "language", "datasets") if (value := getattr(details, key))}):
        return
    try:
        ModelCard(f"---\n{ModelCardData(**stated)}\n---\n").validate()
    except ValueError as error:
        raise InputError(
            f"The Hub refuses this model card: {_reason(error)}. Correct its --license, --language or --dataset."
        ) from error


def publish(
    model: ZooModel,
    tokenizer: Any,
    destination: Destination,
    saved_at: str | Path | None = None,
    message: str | None = None,
    twin: "Twin | None" = None,
    links: Links = NO_LINKS,
) -> CommitInfo:
    """Upload a model, its stock twin or the twin's Space.

    Args:
        model: any model of the zoo.
        tokenizer: its tokenizer.
        destination: where it goes, and in which form.
        saved_at: where the model is saved. Without it, a failed upload saves the model in a folder that it names.
        message: of the commit.
        twin: the model's twin, if the destination is for that or for a Space.
        links: the other repositories that the card names.

    Returns:
        The commit.
    """
    try:
        repository = destination._open(details_of(model.config))
        links = links._replace(**{destination.kind: repository.id})
        with tempfile.TemporaryDirectory(prefix="labelemb-") as scratch:
            folder = Path(scratch) / "repository"
            if twin is None:
                save_folder(model, tokenizer, folder, links)
            elif destination.kind == "space":
                write_static_space(twin, folder, links=links)
            else:
                twin.write(folder, links=links)
            message = message or f"Upload {'the stock twin of ' * bool(twin)}{type(model).__name__}"
            return _upload(folder, repository, destination, message)
    except Exception as error:  # whatever stopped it, hours of training must not be lost
        if saved_at is None:
            saved_at = Path(tempfile.mkdtemp(prefix="labelemb-")) / "model"
            save_folder(model, tokenizer, saved_at)
        command = ["labelemb", "push", str(saved_at), destination.repo_id, *_FLAGS[destination.kind]]
        command += ["--task", twin.source.config.label_set.task_names[twin.task_id]] if twin and twin.task_id else []
        command += ["--public"] * (not destination.private)
        command += ["--tag", destination.tag] if destination.tag else []
        raise InputError(
            f"The upload failed: {_reason(error)}.\nThe model is at {saved_at}. To try again:\n  {shlex.join(command)}"
        ) from error


def _upload(folder: Path, repository: _Repository, destination: Destination, message: str) -> CommitInfo:
    api, visibility = HfApi(token=destination.token), "private" if repository.private else "public"
    if repository.private != destination.private:
        logger.warning(f"{repository.id} is {visibility} already, and stays so.")
    files = {path.relative_to(folder).as_posix(): path for path in sorted(folder.rglob("*")) if path.is_file()}
    if stale := sorted(repository.replaced - files.keys()):
        logger.info(f"Removing the earlier model's {quoted(stale)} from {repository.id}. They stay in its history.")
    # Not `upload_folder`, which may spread the files over several commits.
    commit = api.create_commit(
        repository.id,
        [*(CommitOperationAdd(name, path) for name, path in files.items()), *map(CommitOperationDelete, stale)],
        commit_message=message,
        repo_type=destination.repo_type,
        revision=destination.branch,
        parent_commit=repository.sha,  # what someone has pushed meanwhile was not checked
    )
    if destination.tag:
        api.create_tag(repository.id, tag=destination.tag, revision=commit.oid, repo_type=destination.repo_type)
    logger.info(f"Published {commit.repo_url} ({visibility}).")
    return commit
