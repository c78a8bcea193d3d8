"""From a path to bytes, and from bytes to text."""

import codecs
import gzip
import io
import logging
import shutil
import sys
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import IO

import chardet

from hf_labelemb.data import limits
from hf_labelemb.models.errors import InputError

logger = logging.getLogger(__name__)

STANDARD_INPUT = "-"
BLOCK_CHARACTERS = 1_000_000  # small enough to stay in the processor's cache
_SAMPLE_BYTES = 4_000_000


def first_bytes(file: IO[bytes], count: int) -> bytes:
    file.seek(0)
    start = file.read(count)
    file.seek(0)
    return start


@contextmanager
def open_unpacked(path: str, source: str) -> Iterator[IO[bytes]]:
    """The file's content, seekable. Pipes and gzip files go through a temporary file, so memory stays flat."""
    with ExitStack() as stack:
        try:
            file: IO[bytes] = sys.stdin.buffer if path == STANDARD_INPUT else stack.enter_context(Path(path).open("rb"))
            if path == STANDARD_INPUT or not file.seekable():
                pipe, file = file, stack.enter_context(tempfile.TemporaryFile())
                shutil.copyfileobj(pipe, file)
            packed_size = file.seek(0, io.SEEK_END)
            if first_bytes(file, 2) == b"\x1f\x8b":
                packed, file = gzip.GzipFile(fileobj=file, mode="rb"), stack.enter_context(tempfile.TemporaryFile())
                while block := packed.read(1 << 20):
                    file.write(block)
                    limits.check_unpacked_size(source, packed_size, file.tell())
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise InputError(f"{source} is damaged or cut short ({error}). Copy or download it again.") from error
        except OSError as error:
            raise InputError(f"Cannot read {source}: {error.strerror or error}.") from error
        yield file


@dataclass
class TextFile:
    source: str
    file: IO[bytes]
    given_encoding: str | None

    @cached_property
    def encoding(self) -> str:
        if self.given_encoding:
            try:
                "".encode(self.given_encoding)
            except LookupError as error:
                raise InputError(
                    f"--encoding {self.given_encoding!r} is unknown. Try utf-8, utf-16, cp1252, gbk or cp932."
                ) from error
            return codecs.lookup(self.given_encoding).name
        found = chardet.detect(
            first_bytes(self.file, _SAMPLE_BYTES + 1),
            max_bytes=_SAMPLE_BYTES,
            encoding_era=chardet.EncodingEra.MODERN_WEB,
            exclude_encodings=["utf-7"],
        )["encoding"]
        # Where the start says nothing, it is UTF-8; strict decoding then refuses what is not.
        name = "utf-8" if found in (None, "ascii") else codecs.lookup(found).name
        if not name.startswith("utf"):
            logger.warning("%s is not UTF-8; reading it as %s. If that is wrong, pass --encoding.", self.source, name)
        return name

    @cached_property
    def start(self) -> str:
        """The first lines, for telling what the file holds."""
        return first_bytes(self.file, 256_000).decode(self.encoding, errors="replace").lstrip("\ufeff")

    def blocks(self, whole_lines: bool = True) -> Iterator[str]:
        """The whole text, a block at a time, with its line ends as they are."""
        try:
            with self._decoded("strict") as text:
                while block := text.read(BLOCK_CHARACTERS):
                    rest = text.readline(limits.MAX_ROW_CHARACTERS) if whole_lines else ""
                    if len(rest) == limits.MAX_ROW_CHARACTERS:
                        raise limits.row_too_long(f"A row of {self.source}")
                    yield block + rest
        except UnicodeError as error:
            raise InputError(
                f"{self.source}, line {self._first_undecodable_line()} is not valid {self.encoding}. "
                "If the file is text, give its encoding, as in --encoding cp1252, or save it as UTF-8."
            ) from error

    def lines(self) -> Iterator[tuple[int, list[str]]]:
        """Blocks of lines, each with the number of its first line."""
        # Not `splitlines`, which also breaks at form feeds and U+2028 inside a text.
        line_end = "\r" if "\r" in self.start and "\n" not in self.start else "\n"
        number = 1
        for block in self.blocks():
            lines = (block.replace("\r\n", "\n") if "\r" in block else block).split(line_end)
            if not lines[-1]:
                lines.pop()
            yield number, lines
            number += len(lines)

    @contextmanager
    def _decoded(self, errors: str) -> Iterator[io.TextIOWrapper]:
        encoding = "utf-8-sig" if self.encoding == "utf-8" else self.encoding
        self.file.seek(0)
        text = io.TextIOWrapper(self.file, encoding, errors, newline="")
        try:
            yield text
        finally:
            if not self.file.closed:
                text.detach()  # or it would close the file, which may be read again

    def _first_undecodable_line(self) -> int:
        with self._decoded("replace") as text:
            return next((number for number, line in enumerate(text, 1) if "\ufffd" in line), 1)
