"""Making sure that checkpoints are continued only by the run that wrote them."""

import hashlib
from collections.abc import Iterable
from pathlib import Path

from hf_labelemb.data.examples import Examples
from hf_labelemb.models.errors import InputError
from hf_labelemb.training.loop import processes


def claim_checkpoints(folder: Path, inputs: Iterable[object]) -> None:
    """Mark `folder` as belonging to a run on `inputs`, and refuse it if it belongs to another."""
    digest = hashlib.sha256(str(processes().num_processes).encode())
    for part in inputs:
        digest.update(repr((part.texts, part.targets, part.groups) if isinstance(part, Examples) else part).encode())
    mark = folder / "fingerprint"
    if has_checkpoints(folder) and mark.read_text() != digest.hexdigest():
        raise InputError(
            f"The run in {folder} had other data, settings or processes, so it cannot be resumed with these. "
            "Repeat its command, or start again with --overwrite."
        )
    processes().wait_for_everyone()
    if processes().is_main_process and not has_checkpoints(folder):
        folder.mkdir(parents=True, exist_ok=True)
        mark.write_text(digest.hexdigest())


def has_checkpoints(folder: Path) -> bool:
    return any(folder.glob("*/checkpoint-*"))
