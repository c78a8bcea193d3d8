"""What every reader is given and what it returns."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic_core import to_json

from hf_labelemb.data.formats.nested import as_cell, follow, leaves, picked
from hf_labelemb.models.errors import InputError, quoted

CHUNK_ROWS = 16_384
Row = tuple[int, list[str]]  # a row's number, and its cells


@dataclass(frozen=True)
class ReadOptions:
    """Answers for what a source does not say about itself. None means "work it out"."""

    encoding: str | None = None
    delimiter: str | None = None
    sheet: str | None = None
    dataset_config: str | None = None
    split: str | None = None
    no_header: bool = False


def column_key(name: str) -> str:
    """The form in which `Ticket Text`, ` ticket_text ` and `ticket-text` are one name."""
    return re.sub(r"[\s_\-\u200b\ufeff]+", " ", unicodedata.normalize("NFKC", name)).strip().casefold()


@dataclass(frozen=True, eq=False)
class Table:
    """Rows of one source. `cells` gives them as text; the original values are kept for writing them out again."""

    source: str
    row_numbers: np.ndarray  # as a spreadsheet or an editor counts them
    values: pa.Table

    @property
    def names(self) -> list[str]:
        return self.values.column_names

    def __len__(self) -> int:
        return len(self.row_numbers)

    def where(self, row: int) -> str:
        return f"{self.source}, row {self.row_numbers[row]}"

    def find(self, name: str) -> str | None:
        """The table's own spelling of a column's name or dotted path; None if it has no such column."""
        column, steps = self.locate(name)
        if column is None or (steps and all(follow(cell, steps) is None for cell in self._values(column))):
            return None
        return ".".join([column, *steps])

    def require(self, name: str, remedy: str = "") -> str:
        """As `find`, but a missing column is an `InputError` that lists the columns and ends with `remedy`."""
        if (found := self.find(name)) is not None:
            return found
        paths = [path for column in self.names for path in leaves(self._values(column)[:50], column) or [column]]
        offered = quoted(dict.fromkeys(paths), limit=40)
        raise InputError(f"{self.source} has no column {name!r}. Its columns are {offered}. {remedy}".strip())

    def locate(self, name: str) -> tuple[str | None, list[str]]:
        """The column that a name begins with, and the steps that lead on into its cells."""
        steps = name.split(".")
        for length in range(len(steps), 0, -1):  # a column's own name may hold dots
            start = ".".join(steps[:length])
            alike = {found for found in self.names if column_key(found) == column_key(start)}
            matches = {start} & alike or alike
            if len(matches) > 1:
                raise InputError(f"{self.source} has columns {quoted(sorted(matches))}. Rename all but one.")
            if matches:
                return matches.pop(), steps[length:]
        return None, []

    def nested(self, name: str) -> list[Any]:
        """A column with its lists and objects as they are. Columns of one name give a list of their filled cells."""
        column, steps = self.locate(name)
        values = self._values(self.require(name) if column is None else column)
        return [picked(cell, steps) for cell in values] if steps else values

    def cells(self, name: str) -> list[Any]:
        """A column as texts, or lists of texts. A missing value is the empty text."""
        values = self.nested(name)
        return values if set(map(type, values)) == {str} else list(map(as_cell, values))

    def as_text(self) -> pa.Table:
        """Every column as strings; lists and objects as JSON."""
        return pa.table([_text_column(column) for column in self.values.columns], names=self.names)

    def as_typed(self) -> pa.Table:
        """Every column in the type that the source gave it."""
        return self.values

    def _values(self, column: str) -> list[Any]:
        found = [_python_values(self.values[position]) for position, name in enumerate(self.names) if name == column]
        return found[0] if len(found) == 1 else [list(filter(None, row)) for row in zip(*found, strict=True)]


def numbered(source: str, chunks: Iterable[pa.Table]) -> Iterator[Table]:
    """Consecutive chunks of `source`, with their rows counted from 1."""
    number = 1
    for values in chunks:
        yield Table(source, number + np.arange(len(values)), values)
        number += len(values)


def table_of_rows(source: str, names: list[str], rows: Iterable[Row] = ()) -> Table:
    """A table of `rows`, which have a cell for each of `names`."""
    numbers, cells = [], []  # in one list: a list for each row would keep the garbage collector busy
    for number, row in rows:
        numbers.append(number)
        cells += row
    columns = [pa.array(cells[position :: len(names)], pa.string()) for position in range(len(names))]
    return Table(source, np.array(numbers, np.int64), pa.table(columns, names))


def json_value(value: object) -> bytes:
    return to_json(value, inf_nan_mode="null", bytes_mode="base64", serialize_unknown=True)


def _python_values(column: pa.ChunkedArray) -> list[Any]:
    if not pa.types.is_nested(column.type):
        return _text_column(column).to_numpy().tolist()
    with suppress(pa.ArrowException):  # only a list of plain values can be cast
        column = column.cast(pa.list_(pa.string())).fill_null([])
    return column.to_pylist(maps_as_pydicts="lossy")


def _text_column(column: pa.ChunkedArray) -> pa.ChunkedArray:
    if pa.types.is_floating(column.type):
        column = pc.if_else(pc.is_nan(column), None, column)
    try:
        return column.cast(pa.string()).fill_null("")
    except (pa.ArrowNotImplementedError, pa.ArrowInvalid):  # lists, objects and raw bytes
        texts = ["" if value is None else json_value(value).decode() for value in column.to_pylist()]
        return pa.chunked_array([texts], pa.string())
