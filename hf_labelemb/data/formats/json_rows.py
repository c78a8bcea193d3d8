"""JSON and JSON Lines. Not pyarrow's reader, which merges 1.10 with 1.1 and turns texts into timestamps."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice
from typing import Any, Self

import numpy as np
import pyarrow as pa

from hf_labelemb.data import limits
from hf_labelemb.data.formats.base import CHUNK_ROWS, Table
from hf_labelemb.data.formats.files import TextFile
from hf_labelemb.data.formats.header import count_expected
from hf_labelemb.data.texts import without_surrogates
from hf_labelemb.models.errors import InputError

_NUMBERS_AS_TEXT = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=lambda _: None)
_BETWEEN_VALUES = re.compile(r"[\s,]*")
_NOT_JSON = (ValueError, RecursionError)


@dataclass(frozen=True, eq=False)
class JsonTable(Table):
    lines: list[str]  # each row's object as it was written
    records: list[dict[str, Any]]  # the same, parsed, with numbers as text

    @cached_property
    def names(self) -> list[str]:
        return list(dict.fromkeys(chain.from_iterable(self.records)))

    def cells(self, name: str) -> list[Any]:
        name = self.require(name)
        values = [record.get(name) for record in self.records]
        if set(map(type, values)) == {str}:
            return values
        return [[_text(item) for item in value] if isinstance(value, list) else _text(value) for value in values]

    def as_text(self) -> pa.Table:
        return pa.table({name: self._text_column(name) for name in self.names})

    def as_typed(self) -> pa.Table:
        return pa.table({name: self._typed_column(name) for name in self.names})

    @classmethod
    def concatenate(cls, chunks: Sequence[Self]) -> Self:
        return cls(
            chunks[0].source,
            np.concatenate([chunk.row_numbers for chunk in chunks]),
            [line for chunk in chunks for line in chunk.lines],
            [record for chunk in chunks for record in chunk.records],
        )

    @cached_property
    def _typed_records(self) -> list[dict[str, Any]]:
        return json.loads(f"[{','.join(self.lines)}]")

    def _text_column(self, name: str) -> pa.Array:
        values = [record.get(name) for record in self.records]
        try:
            return pa.array(values, pa.string()).fill_null("")
        except (pa.ArrowException, UnicodeError):
            for row, value in enumerate(values):
                if isinstance(value, list | dict):  # numbers inside them must stay numbers
                    values[row] = self._typed_records[row][name]
            return pa.array([without_surrogates(_text(value)) for value in values], pa.string())

    def _typed_column(self, name: str) -> pa.Array:
        try:
            column = pa.array([record.get(name) for record in self._typed_records])
        except (pa.ArrowException, UnicodeError, OverflowError):  # no one type holds them all
            return self._text_column(name)
        return self._text_column(name) if "struct<>" in str(column.type) else column  # Parquet has no empty object


def _text(value: object) -> str:
    if isinstance(value, str):
        return value
    return "" if value is None else json.dumps(value, ensure_ascii=False)


def starts_with_json(text: TextFile) -> bool:
    return re.match(r'\s*(\[\s*)?\{\s*"[^"\n]*"\s*:', text.start) is not None


def read_json(text: TextFile, expected: Sequence[str]) -> Iterator[JsonTable]:
    first_line, _, rest = text.start.strip().partition("\n")
    if first_line.startswith("{") and first_line.rstrip().endswith("}") and rest:
        for number, lines in text.lines():
            yield _table(text.source, number, lines)
        return
    rows = _document_rows(text, expected)
    number = 1
    while lines := list(islice(rows, CHUNK_ROWS)):
        yield _table(text.source, number, lines)
        number += len(lines)


def _table(source: str, first_number: int, lines: list[str]) -> JsonTable:
    numbers = first_number + np.arange(len(lines))
    lines = list(map(str.strip, lines))
    if not all(lines):
        numbers, lines = numbers[list(map(bool, lines))], list(filter(None, lines))
    try:
        records = _NUMBERS_AS_TEXT.decode(f"[{','.join(lines)}]")  # one call is twice as quick as one for each line
    except _NOT_JSON:
        records = []
    if len(records) != len(lines) or set(map(type, records)) - {dict}:
        records = [_record(f"{source}, row {number}", line) for number, line in zip(numbers, lines, strict=True)]
    return JsonTable(source, numbers, lines, records)


def _record(place: str, line: str) -> dict[str, Any]:
    remedy = 'Each row must be one object, such as {"text": "...", "label": "..."}.'
    try:
        record = _NUMBERS_AS_TEXT.decode(line)
    except _NOT_JSON as error:
        raise InputError(f"{place} is not valid JSON ({_reason(error)}): {line[:80]!r}. {remedy}") from error
    if not isinstance(record, dict):
        raise InputError(f"{place} holds {line[:80]!r}. {remedy}")
    return record


def _reason(error: Exception) -> str:
    return error.msg if isinstance(error, json.JSONDecodeError) else "nested too deeply"


def _document_rows(text: TextFile, expected: Sequence[str]) -> Iterator[str]:
    """The rows of a file that is not an object on each line, each rewritten as one such line."""
    is_array = text.start.lstrip().startswith("[")
    values = _values(text, is_array)
    first_two = list(islice(values, 2))
    if not is_array and len(first_two) == 1 and first_two[0].startswith("{"):
        yield from _unwrapped(first_two[0], expected)
        return
    for value in chain(first_two, values):
        yield f'{{"text": {value}}}' if value.startswith('"') else value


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
    buffer = next(blocks, "").lstrip()
    position, number = int(is_array), 1
    while True:
        start = gap.end() if (gap := _BETWEEN_VALUES.match(buffer, position)) else position
        try:
            position = _NUMBERS_AS_TEXT.raw_decode(buffer, start)[1]
        except _NOT_JSON as error:
            buffer, position = buffer[start:], 0
            place = f"{text.source}, row {number}"
            if len(buffer) > limits.MAX_ROW_CHARACTERS:
                raise InputError(
                    f"{place} is not valid JSON, or is longer than the limit of {limits.MAX_ROW_CHARACTERS:,} "
                    f"characters: {buffer[:80]!r}. Save the file as JSON Lines, with one object on each line."
                ) from error
            if more := next(blocks, ""):
                buffer += more
                continue
            if buffer.strip() == ("]" if is_array else ""):
                return
            raise InputError(
                f"{place} is not valid JSON ({_reason(error)}): {buffer[:80]!r}. Mend it, or export the file again."
            ) from error
        yield buffer[start:position].replace("\r", "").replace("\n", "")
        number += 1
