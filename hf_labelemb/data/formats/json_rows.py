"""JSON and JSON Lines. Not pyarrow's reader, which merges 1.10 with 1.1, nor ijson, which refuses Python's NaN."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import chain, islice
from typing import Any

import numpy as np
import pyarrow as pa

from hf_labelemb.data import limits
from hf_labelemb.data.formats.base import Table
from hf_labelemb.data.formats.files import TextFile
from hf_labelemb.data.formats.header import count_expected
from hf_labelemb.data.formats.nested import NUMBERS_AS_TEXT, cell_text
from hf_labelemb.data.texts import without_surrogates
from hf_labelemb.models.errors import InputError

_NEXT_VALUE = re.compile(r"[^\s,]")


class JsonTable(Table):
    """Rows that need not have the same keys or types. `values` holds each one's JSON, as it was written."""

    @property
    def lines(self) -> list[str]:
        return self.values["json"].to_numpy().tolist()

    @cached_property
    def records(self) -> list[dict[str, Any]]:
        """The rows, parsed, with numbers as text."""
        records = []
        for row, line in enumerate(self.lines):
            try:
                record, end = NUMBERS_AS_TEXT.raw_decode(line)
            except (ValueError, RecursionError) as error:
                raise _not_json(self.where(row), line, error) from error
            if end < len(line) or not isinstance(record, dict):
                raise InputError(f"{self.where(row)} holds {line[:80]!r}. Each row must be one object, in braces.")
            records.append(record)
        return records

    @cached_property
    def names(self) -> list[str]:
        return list(dict.fromkeys(chain.from_iterable(self.records)))

    def _values(self, column: str) -> list[Any]:
        return [record.get(column) for record in self.records]

    def as_text(self) -> pa.Table:
        return pa.table({name: self._text_column(name) for name in self.names})

    def as_typed(self) -> pa.Table:
        return pa.table({name: self._typed_column(name) for name in self.names})

    @cached_property
    def _typed_records(self) -> list[dict[str, Any]]:
        return json.loads(f"[{','.join(self.lines)}]")

    def _text_column(self, name: str) -> pa.Array:
        with suppress(pa.ArrowException, UnicodeError):
            return pa.array(self._values(name), pa.string()).fill_null("")
        pairs = zip(self._values(name), self._typed_records, strict=True)  # numbers inside lists must stay numbers
        values = (typed[name] if isinstance(value, list | dict) else value for value, typed in pairs)
        return pa.array([without_surrogates(cell_text(value)) for value in values], pa.string())

    def _typed_column(self, name: str) -> pa.Array:
        with suppress(pa.ArrowException, UnicodeError, OverflowError):  # no one type holds them all
            column = pa.array([record.get(name) for record in self._typed_records])
            if "struct<>" not in str(column.type):  # Parquet has no empty object
                return column
        return self._text_column(name)


def read_json(text: TextFile, expected: Sequence[str]) -> Iterator[JsonTable]:
    """The objects of a file, a block at a time. `expected` column names tell a lone row from a wrapper of rows."""
    has_a_row_on_each_line = re.match(r"\s*\{.*\}[ \t\r]*\n\s*\S", text.start)
    rows = map(str.strip, text.lines()) if has_a_row_on_each_line else _document_rows(text, expected)
    for lines in map(dict, text.batches(row for row in enumerate(rows, 1) if row[1])):
        yield JsonTable(text.source, np.array([*lines]), pa.table({"json": [*lines.values()]}))


def _not_json(place: str, start: str, error: Exception) -> InputError:
    reason = getattr(error, "msg", "nested too deeply")
    return InputError(f"{place} is not valid JSON ({reason}): {start[:80]!r}. Mend it, or export the file again.")


def _document_rows(text: TextFile, expected: Sequence[str]) -> Iterator[str]:
    """The rows of a file that is not an object on each line, each rewritten as one such line."""
    is_array = text.start.lstrip().startswith("[")
    values = _values(text, is_array)
    first_two = list(islice(values, 2))
    if not is_array and len(first_two) == 1 and first_two[0].startswith("{"):
        return iter(_unwrapped(first_two[0], expected))
    return (f'{{"text": {value}}}' if value.startswith('"') else value for value in chain(first_two, values))


def _unwrapped(value: str, expected: Sequence[str]) -> list[str]:
    """A lone object is a row, unless it wraps a list of rows or holds whole columns, as pandas writes them."""
    document = json.loads(value)
    parts = list(document.values())
    row_lists = [part for part in parts if isinstance(part, list) and part and isinstance(part[0], dict)]
    if len(row_lists) == 1 and not count_expected(list(document), expected):
        rows = row_lists[0]
    elif parts and all(isinstance(part, dict) and part.keys() == parts[0].keys() for part in parts):
        rows = [{name: column[key] for name, column in document.items()} for key in parts[0]]
    elif parts and all(isinstance(part, list) and len(part) == len(parts[0]) for part in parts):
        rows = [dict(zip(document, cells, strict=True)) for cells in zip(*parts, strict=True)]
    else:
        return [value]
    return [json.dumps(row) for row in rows]


def _values(text: TextFile, is_array: bool) -> Iterator[str]:
    """Cut an array, or values that follow one another, into the text of each value, without holding the file."""
    blocks = text.blocks(whole_lines=False)
    buffer, position, number = next(blocks, "").lstrip(), int(is_array), 1
    while True:
        start = found.start() if (found := _NEXT_VALUE.search(buffer, position)) else len(buffer)
        try:
            position = NUMBERS_AS_TEXT.raw_decode(buffer, start)[1]
        except (ValueError, RecursionError) as error:  # the value may go on in the next block
            buffer, position = buffer[start:], 0
            if len(buffer) > limits.MAX_ROW_CHARACTERS:
                raise limits.row_too_long(f"{text.source}, row {number} is not valid JSON, or") from error
            if more := next(blocks, ""):
                buffer += more
                continue
            if buffer.strip() == ("]" if is_array else ""):
                return
            raise _not_json(f"{text.source}, row {number}", buffer, error) from error
        yield buffer[start:position].replace("\r", "").replace("\n", "")
        number += 1
