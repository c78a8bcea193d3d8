"""The one way to write: under a lock, and so that a file or a folder's files appear whole or not at all."""

import logging
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from filelock import FileLock, Timeout

from hf_labelemb.models.errors import InputError
from hf_labelemb.persistence.ownership import back_up_and_record

logger = logging.getLogger(__name__)

_SCRATCH, _LOCK = ".labelemb-partial", ".labelemb-lock"


def _beside(path: Path, suffix: str) -> Path:
    return path.parent / f".{path.name}{suffix}"


def is_vacant(folder: Path) -> bool:
    """Whether `folder` is new or empty, apart from its lock."""
    return not folder.exists() or (folder.is_dir() and all(path.name == _LOCK for path in folder.iterdir()))


@contextmanager
def locked(target: Path, wait: bool = True) -> Iterator[None]:
    """Keep other writers away from a file or folder, which need not exist. The holder may lock it again.

    Args:
        target: what will be written.
        wait: whether to wait for another writer, or to raise an `InputError`.
    """
    target = target.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        # A new folder has no inside, and a mounted one may have another parent for each writer, or a read-only one.
        for path in (_beside(target, _LOCK), target / _LOCK):
            if not (path.parent.is_dir() and os.access(path.parent, os.W_OK)):
                continue
            lock = FileLock(path, is_singleton=True)
            try:
                stack.enter_context(lock.acquire(blocking=False))
            except Timeout:
                if not wait:
                    raise InputError(
                        f"Another run is writing {target}. Wait for it, or choose another --out."
                    ) from None
                logger.info(f"Waiting for another run that is writing {target}.")
                stack.enter_context(lock)
            if lock.lock_counter == 1 and os.name == "posix":  # on Windows, filelock removes it
                stack.callback(path.unlink, missing_ok=True)
        _settle(target)
        yield


@contextmanager
def output_file(
    out: Path, overwrite: bool, is_earlier_output: Callable[[Path], bool] = lambda _: False
) -> Iterator[BinaryIO]:
    """Yield a binary file that takes the place of `out` once it is written to the end.

    Args:
        out: the file to write. A link is written through.
        overwrite: whether any file at `out` may be replaced.
        is_earlier_output: whether the file at `out` is an output of the same kind, which needs no `overwrite`.
    """
    if out.exists() and not out.is_file():
        raise InputError(f"{out} is a folder or a device. Give the name of a file to write.")
    target = out.resolve()
    partial = _beside(target, _SCRATCH)
    try:
        with locked(target), ExitStack() as cleanup:
            if not overwrite and out.exists() and out.stat().st_size and not is_earlier_output(out):
                raise InputError(
                    f"{out} is not an earlier output of this command. Choose another name, or add --overwrite."
                )
            cleanup.callback(partial.unlink, missing_ok=True)
            with partial.open("wb") as file:
                if target.exists():
                    shutil.copymode(target, partial)
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.replace(target)
    except OSError as error:
        raise InputError(f"Cannot write {out}: {error.strerror or error}. Nothing was changed.") from error


@contextmanager
def output_folder(folder: Path) -> Iterator[Path]:
    """Yield an empty folder whose files then appear in `folder` all at once.

    They take the place of those that the last save wrote. Any other file stays untouched, or is backed up if a new
    one needs its name. Only a `folder` that does not exist yet can be given subfolders.
    """
    folder = folder.resolve()
    with locked(folder):
        scratch = folder / _SCRATCH if folder.exists() else _beside(folder, _SCRATCH)
        new = scratch / "new"
        try:
            new.mkdir(parents=True)
            yield new
            outdated = back_up_and_record(folder, new)
            for path in filter(Path.is_file, new.iterdir()):
                path.chmod(new.stat().st_mode & 0o666)  # as the umask has it; safetensors writes for the owner alone
                with path.open("rb+") as file:
                    os.fsync(file.fileno())
            if scratch.parent != folder:
                new.rename(folder)
                return
            try:
                _switch(folder, outdated | {path.name for path in new.iterdir()})
            except OSError:  # a file system without links: whoever next locks or loads the folder finishes the moves
                new.rename(scratch / "ready")
                for name in outdated:
                    (folder / name).unlink()
        finally:
            _settle(folder)


def _switch(folder: Path, names: set[str]) -> None:
    """Make each name a link through `current`, which leads to the old files, and then point that at the new ones.

    So one rename changes them all for every reader, while the folder itself and its other files stay where they are.
    """
    scratch = folder / _SCRATCH

    def point(link: Path, target: Path) -> None:
        (scratch / "link").symlink_to(target)
        (scratch / "link").replace(link)

    (scratch / "old").mkdir()
    point(scratch / "current", Path("old"))
    for name in names:
        with suppress(FileNotFoundError):
            (scratch / "old" / name).hardlink_to((folder / name).resolve())
        point(folder / name, Path(_SCRATCH, "current", name))
    point(scratch / "current", Path("new"))


def _settle(folder: Path) -> None:
    """Put plain files in the place of the links of `_switch`, however far it came, and clear up."""
    scratch = folder / _SCRATCH
    for path in list(scratch.glob("ready/*")):
        path.replace(folder / path.name)
    for path in list(folder.iterdir()) if scratch.is_dir() else ():
        if path.is_symlink() and path.readlink().is_relative_to(_SCRATCH):
            path.resolve().replace(path) if path.exists() else path.unlink()
    for leftover in (scratch, _beside(folder, _SCRATCH)):
        shutil.rmtree(leftover, ignore_errors=True)


def finish_moves(folder: Path) -> None:
    """Call this before reading: on a file system without links, a killed save may have moved only some files."""
    if (folder / _SCRATCH / "ready").exists():
        with locked(folder):
            pass
