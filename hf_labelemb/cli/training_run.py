"""What the training commands share: guarding --out and its checkpoints."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

from hf_labelemb.models.errors import InputError

logger = logging.getLogger(__name__)


@contextmanager
def training_run(out: Path, resume: bool, overwrite: bool) -> Iterator[tuple[Path, bool]]:
    """Lock `out` for one training, and clear up the checkpoints after it.

    Args:
        out: the folder for the model.
        resume: whether to continue an unfinished run.
        overwrite: whether a model or an unfinished run may be replaced.

    Yields:
        The folder for checkpoints, and whether this process is the one that writes.
    """
    from hf_labelemb.persistence.atomic import locked
    from hf_labelemb.training.loop import processes
    from hf_labelemb.training.resume import RESTART, has_checkpoints, remove_checkpoints

    checkpoints, world = out.resolve().with_name(f"{out.resolve().name}.checkpoints"), processes()
    with locked(out, wait=False) if world.is_main_process else nullcontext():
        world.wait_for_everyone()
        _check(out, checkpoints, resume, overwrite)
        world.wait_for_everyone()
        if not world.is_main_process:
            logging.getLogger("hf_labelemb").setLevel(logging.ERROR)
            world.wait_for_everyone()
            yield checkpoints, False
            return
        restart = checkpoints / RESTART
        restart.unlink(missing_ok=True)
        if has_checkpoints(checkpoints) and not resume:
            restart.touch()
        world.wait_for_everyone()
        try:
            yield checkpoints, True
            remove_checkpoints(checkpoints)
        finally:
            if restart.exists():  # training never began, so the unfinished run is as it was
                restart.unlink()
            elif has_checkpoints(checkpoints):
                logger.warning("Training stopped. To continue it, run the same command with --resume.")
            else:
                remove_checkpoints(checkpoints)


def _check(out: Path, checkpoints: Path, resume: bool, overwrite: bool) -> None:
    from hf_labelemb.persistence.atomic import is_vacant
    from hf_labelemb.persistence.ownership import holds_model
    from hf_labelemb.persistence.saving import check_folder
    from hf_labelemb.training.resume import FINGERPRINT, has_checkpoints

    check_folder(out)
    if not (overwrite or is_vacant(out)):
        contents = "a model" if holds_model(out) else "other files"
        raise InputError(f"{out} already holds {contents}. Choose another --out, or add --overwrite.")
    if not (is_vacant(checkpoints) or (checkpoints / FINGERPRINT).exists()):
        raise InputError(f"{checkpoints} is needed for checkpoints, but holds other files. Choose another --out.")
    if has_checkpoints(checkpoints) and not (resume or overwrite):
        raise InputError(f"{checkpoints} holds an unfinished run. Add --resume to continue it, or --overwrite.")
    if resume and not has_checkpoints(checkpoints):
        logger.info("There is no checkpoint to resume from, so training starts from the beginning.")
