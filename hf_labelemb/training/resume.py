"""Making sure that checkpoints are continued only by the run that wrote them."""

import hashlib
import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from hf_labelemb.data.examples import Examples
from hf_labelemb.models.errors import InputError

FINGERPRINT = "fingerprint"  # a file with the digest of the run that the checkpoints belong to
RESTART = "restart"  # a file that asks for them to be replaced; it takes the digest of the new run


def claim_checkpoints(folder: Path, inputs: Iterable[object]) -> None:
    """Mark `folder` as belonging to a run on `inputs`, and refuse it if it belongs to another."""
    from hf_labelemb.training.loop import processes  # Trainer takes seconds to import

    digest = hashlib.sha256(str(processes().num_processes).encode())
    for part in inputs:
        digest.update(
            repr((part.texts, part.targets, part.groups, part.weights) if isinstance(part, Examples) else part).encode()
        )
    restarts = (folder / RESTART).exists()
    mark, resumes = folder / (RESTART if restarts else FINGERPRINT), has_checkpoints(folder) and not restarts
    if resumes and mark.read_text() != digest.hexdigest():
        raise InputError(
            f"The run in {folder} had other data, settings or processes, so it cannot be resumed with these. "
            "Repeat its command, or start again with --overwrite."
        )
    processes().wait_for_everyone()
    if processes().is_main_process and not resumes:
        folder.mkdir(parents=True, exist_ok=True)
        mark.write_text(digest.hexdigest())


def has_checkpoints(folder: Path) -> bool:
    return any(folder.glob("*/checkpoint-*"))


def restart_if_asked(folder: Path) -> None:
    """Drop the run that is being replaced. Only training itself calls this, so a mistyped command costs nothing."""
    if (folder / RESTART).exists():
        _remove_stages(folder)
        (folder / RESTART).replace(folder / FINGERPRINT)


def remove_checkpoints(folder: Path) -> None:
    """Remove what training wrote in `folder`, and the folder too if nothing else is there."""
    _remove_stages(folder)
    for name in (RESTART, FINGERPRINT):
        (folder / name).unlink(missing_ok=True)
    with suppress(OSError):
        folder.rmdir()


def _remove_stages(folder: Path) -> None:
    for checkpoint in list(folder.glob("*/checkpoint-*")):
        shutil.rmtree(checkpoint, ignore_errors=True)
    for stage in list(folder.glob("*")):
        with suppress(OSError):
            stage.rmdir()
