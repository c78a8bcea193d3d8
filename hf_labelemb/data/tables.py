"""The one table reader: any supported source, whole or in chunks, with every cell as text."""

import re
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from hf_labelemb.data.formats import delimited, folders, hub, json_rows, lines, parquet, rasa, workbooks
from hf_labelemb.data.formats.base import ReadOptions, Table, numbered, table_of_rows
from hf_labelemb.data.formats.files import STANDARD_INPUT, TextFile, open_unpacked
from hf_labelemb.models.errors import InputError

__all__ = ["NO_OPTIONS", "ReadOptions", "Table", "read_table", "stream_table", "unpacked_name"]

NO_OPTIONS = ReadOptions()
_WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


def read_table(source: str | Path, options: ReadOptions = NO_OPTIONS, expected: Sequence[str] = ()) -> Table:
    """Read a whole table.

    Args:
        source: a file, a folder, a Hub data set, or `-` for standard input.
        options: what the source does not say about itself.
        expected: column names that help to find the header.

    Returns:
        All the rows, with every cell as text.
    """
    chunks = list(stream_table(source, options, expected))
    row_numbers = np.concatenate([chunk.row_numbers for chunk in chunks])
    return replace(chunks[0], row_numbers=row_numbers, values=pa.concat_tables(chunk.values for chunk in chunks))


def stream_table(
    source: str | Path, options: ReadOptions = NO_OPTIONS, expected: Sequence[str] = ()
) -> Iterator[Table]:
    """As `read_table`, some thousands of rows at a time. A source without rows gives one empty chunk."""
    path = str(source)
    name = "standard input" if path == STANDARD_INPUT else path
    empty: Table | None = table_of_rows(name, ["text"])
    try:
        for chunk in _chunks(path, name, options, expected):
            if len(chunk):
                empty = None
                yield chunk
            elif empty is not None and chunk.names:
                empty = chunk
    except (EOFError, zlib.error) as error:
        raise InputError(f"{name} is damaged or cut short ({error}). Copy or download it again.") from error
    except OSError as error:
        raise InputError(f"Cannot read {name}: {error.strerror or error}.") from error
    if empty is not None:
        yield empty


def unpacked_name(path: str | Path) -> Path:
    """`books.csv` for `data/books.csv.gz`."""
    path = Path(path)
    return Path(path.stem if path.suffix.lower() == ".gz" else path.name)


def _chunks(path: str, name: str, options: ReadOptions, expected: Sequence[str]) -> Iterator[Table]:
    if dataset := hub.hub_dataset(path):
        yield from hub.read_hub(*dataset, options)
    elif path not in ("", STANDARD_INPUT) and Path(path).is_dir():
        yield from numbered(name, folders.read_folder(Path(path), options.encoding))
    else:
        with open_unpacked(path, name) as file:
            signature, suffix = file.peek()[:4], unpacked_name(path).suffix.lower()
            if signature == b"PAR1" or suffix == ".parquet":
                yield from parquet.read_parquet(name, file)
            elif signature in _WORKBOOK_SIGNATURES or suffix == ".xlsx":
                yield from workbooks.read_workbook(name, file, options, expected)
            else:
                yield from _text_chunks(TextFile(name, file, options.encoding), suffix, options, expected)


def _text_chunks(text: TextFile, suffix: str, options: ReadOptions, expected: Sequence[str]) -> Iterator[Table]:
    if suffix in (".json", ".jsonl", ".ndjson") or re.match(r'\s*(\[\s*)?\{\s*"[^"\n]*"\s*:', text.start):
        return json_rows.read_json(text, expected)
    if suffix in (".yml", ".yaml") or (not suffix and "nlu:" in text.start.splitlines()[:5]):
        return numbered(text.source, rasa.read_rasa(text))
    if re.match(r"([^\r\n]*[ \t])?__label__\S", text.start.lstrip()):
        return numbered(text.source, lines.read_fasttext(text))
    if suffix in (".csv", ".tsv") or options.delimiter or delimited.starts_as_table(text, options, expected):
        return delimited.read_delimited(text, options, expected)
    return numbered(text.source, lines.read_lines(text))
