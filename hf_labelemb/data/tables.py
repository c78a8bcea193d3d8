"""The one table reader: any supported source, whole or in chunks, with every cell as text."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO

from hf_labelemb.data.formats.base import ReadOptions, Table, table_of_rows
from hf_labelemb.data.formats.delimited import read_delimited, starts_with_header
from hf_labelemb.data.formats.files import STANDARD_INPUT, TextFile, first_bytes, open_unpacked
from hf_labelemb.data.formats.hub import hub_dataset, read_hub
from hf_labelemb.data.formats.json_rows import read_json, starts_with_json
from hf_labelemb.data.formats.lines import read_fasttext, read_lines, starts_with_fasttext
from hf_labelemb.data.formats.parquet import read_parquet
from hf_labelemb.data.formats.workbooks import read_workbook
from hf_labelemb.models.errors import InputError

__all__ = ["NO_OPTIONS", "ReadOptions", "Table", "read_table", "stream_table", "unpacked_name"]

NO_OPTIONS = ReadOptions()
_WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


def read_table(source: str | Path, options: ReadOptions = NO_OPTIONS, expected: Sequence[str] = ()) -> Table:
    """Read a file, standard input (`-`) or a Hub data set. `expected` column names help to find the header."""
    chunks = list(stream_table(source, options, expected))
    return type(chunks[0]).concatenate(chunks)


def stream_table(
    source: str | Path, options: ReadOptions = NO_OPTIONS, expected: Sequence[str] = ()
) -> Iterator[Table]:
    """As `read_table`, some thousands of rows at a time. A source without rows gives one empty chunk."""
    path = str(source)
    name = "standard input" if path == STANDARD_INPUT else path
    empty: Table | None = table_of_rows(name, ["text"], [], [])
    for chunk in _chunks(path, name, options, expected):
        if len(chunk):
            empty = None
            yield chunk
        elif empty is not None and chunk.names:
            empty = chunk
    if empty is not None:
        yield empty


def unpacked_name(path: str | Path) -> Path:
    """`books.csv` for `data/books.csv.gz`."""
    path = Path(path)
    return Path(path.stem if path.suffix.lower() == ".gz" else path.name)


def _chunks(path: str, name: str, options: ReadOptions, expected: Sequence[str]) -> Iterator[Table]:
    if dataset := hub_dataset(path):
        yield from read_hub(*dataset, options)
        return
    try:
        with open_unpacked(path, name) as file:
            yield from _file_chunks(name, file, unpacked_name(path).suffix.lower(), options, expected)
    except OSError as error:
        raise InputError(f"Cannot read {name}: {error.strerror or error}.") from error


def _file_chunks(
    name: str, file: IO[bytes], suffix: str, options: ReadOptions, expected: Sequence[str]
) -> Iterator[Table]:
    signature = first_bytes(file, 4)
    if signature == b"PAR1" or suffix == ".parquet":
        return read_parquet(name, file)
    if signature in _WORKBOOK_SIGNATURES or suffix == ".xlsx":
        return read_workbook(name, file, options.sheet, expected)
    text = TextFile(name, file, options.encoding)
    if suffix in (".json", ".jsonl", ".ndjson") or starts_with_json(text):
        return read_json(text, expected)
    if starts_with_fasttext(text):
        return read_fasttext(text)
    if suffix in (".csv", ".tsv") or options.delimiter or starts_with_header(text, expected):
        return read_delimited(text, options.delimiter, expected)
    return read_lines(text)
