"""From a path to bytes, and from bytes to lines of text."""

import codecs
import gzip
import io
import logging
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import chain, groupby
from pathlib import Path
from typing import IO, Any

import chardet

from hf_labelemb.data import limits
from hf_labelemb.models.errors import InputError

logger = logging.getLogger(__name__)

STANDARD_INPUT = "-"
BLOCK_CHARACTERS = 1_000_000  # small enough to stay in the processor's cache
_UNDECODABLE = "\udfff"  # half a character, which no decoder gives: it marks bad bytes, so that their line is known
codecs.register_error(__name__, lambda error: (_UNDECODABLE, error.end))


@contextmanager
def open_unpacked(path: str, source: str) -> Iterator[io.BufferedReader]:
    """The file's content, seekable. Pipes and gzip files go through a temporary file, so memory stays flat."""
    with ExitStack() as stack:
        file: Any = sys.stdin.buffer if path == STANDARD_INPUT else stack.enter_context(Path(path).open("rb"))
        if path == STANDARD_INPUT or not file.seekable():
            pipe, file = file, stack.enter_context(tempfile.TemporaryFile())
            shutil.copyfileobj(pipe, file)
        size, _ = file.seek(0, io.SEEK_END), file.seek(0)
        if file.peek().startswith(b"\x1f\x8b"):
            packed, file = gzip.GzipFile(fileobj=file, mode="rb"), stack.enter_context(tempfile.TemporaryFile())
            while file.write(packed.read(1 << 20)):
                limits.check_unpacked_size(source, size, file.tell())
        file.seek(0)
        yield file


class TextFile:
    """A seekable `file` as text, in the given `encoding` or else the detected one. `source` names it in messages."""

    def __init__(self, source: str, file: IO[bytes], encoding: str | None) -> None:
        sample = file.read(4_000_001) or b" "
        if not encoding:
            era = chardet.EncodingEra.MODERN_WEB
            found = chardet.detect(sample, max_bytes=4_000_000, encoding_era=era, exclude_encodings=["utf-7"])
            encoding = (found["encoding"] or "utf-8").lower().replace("ascii", "utf-8")  # more than ASCII may follow
            if not encoding.startswith("utf"):
                logger.warning("%s is not UTF-8; taking it as %s. If that is wrong, pass --encoding.", source, encoding)
        try:  # the first lines, for telling what the file holds
            self.start = sample[:256_000].decode(encoding, "replace").lstrip("\ufeff")
        except LookupError as error:
            raise InputError(f"--encoding {encoding!r} is unknown. Try utf-8, utf-16, cp1252, gbk or cp932.") from error
        self._encoding = "utf-8-sig" if codecs.lookup(encoding).name == "utf-8" else encoding
        self.source, self._file, self._blocks_read = source, file, 0

    def blocks(self, whole_lines: bool = True) -> Iterator[str]:
        """The whole text, a block at a time, with its line ends as they are."""
        with open(self._file.fileno(), encoding=self._encoding, errors=__name__, newline="", closefd=False) as text:
            text.seek(0)
            line = 1
            while block := text.read(BLOCK_CHARACTERS):
                rest = text.readline(limits.MAX_ROW_CHARACTERS) if whole_lines else ""
                block, is_damaged, _ = (block + rest).partition(_UNDECODABLE)
                line, self._blocks_read = line + block.count("\n"), self._blocks_read + 1
                if len(rest) == limits.MAX_ROW_CHARACTERS:
                    raise limits.row_too_long(f"{self.source}, line {line}")
                if is_damaged:
                    raise InputError(
                        f"{self.source}, line {line} is not valid {self._encoding.removesuffix('-sig')}. "
                        "If the file is text, give its encoding, as in --encoding cp1252, or save it as UTF-8."
                    )
                yield block

    def lines(self, newline: str = "\n") -> Iterator[str]:
        """Each line with its end. `newline` is as for `open`, but any end will do in a file that has no line feeds."""
        return chain.from_iterable(io.StringIO(block, newline if "\n" in self.start else "") for block in self.blocks())

    def batches(self, rows: Iterable[Any]) -> Iterator[Iterator[Any]]:
        """`rows` that are being read from this file, a block's worth at a time, so that long rows fill no memory."""
        return (batch for _, batch in groupby(rows, lambda _: self._blocks_read))
