"""What every reader is given and what it returns."""

import re
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic_core import to_json

from hf_labelemb.models.errors import InputError, quoted

CHUNK_ROWS = 16_384
Cell = str | list[str]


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
class Table(ABC):
    """Rows of one source. `cells` gives them as text; the original values are kept for writing them out again."""

    source: str
    row_numbers: np.ndarray  # as a spreadsheet or an editor counts them

    def __len__(self) -> int:
        return len(self.row_numbers)

    def where(self, row: int) -> str:
        return f"{self.source}, row {self.row_numbers[row]}"

    def find(self, name: str) -> str | None:
        """The header's own spelling of a column, whatever its case and spacing."""
        matches = [found for found in self.names if found == name] or [
            found for found in self.names if column_key(found) == column_key(name)
        ]
        if len(matches) > 1:
            raise InputError(
                f"{self.source} has several columns called {name!r}: {quoted(matches)}. Rename all but one."
            )
        return matches[0] if matches else None

    def require(self, name: str, remedy: str = "") -> str:
        found = self.find(name)
        if found is None:
            message = f"{self.source} has no column {name!r}. Its columns are {quoted(self.names, limit=30)}. {remedy}"
            raise InputError(message.strip())
        return found

    @property
    @abstractmethod
    def names(self) -> list[str]: ...

    @abstractmethod
    def cells(self, name: str) -> list[Any]:
        """A column as texts, or lists of texts. A missing value is the empty text."""

    @abstractmethod
    def as_text(self) -> pa.Table:
        """Every column as strings; lists and objects as JSON."""

    @abstractmethod
    def as_typed(self) -> pa.Table:
        """Every column in the type that the source gave it."""

    @classmethod
    @abstractmethod
    def concatenate(cls, chunks: Sequence[Self]) -> Self: ...


@dataclass(frozen=True, eq=False)
class ArrowTable(Table):
    values: pa.Table

    @property
    def names(self) -> list[str]:
        return self.values.column_names

    def cells(self, name: str) -> list[Any]:
        column = self.values[self.require(name)]
        if not hasattr(column.type, "value_field"):
            return text_column(column).to_numpy().tolist()
        lists = column.combine_chunks()
        items = text_column(lists.flatten()).to_pylist()
        ends = pc.list_value_length(lists).fill_null(0).to_numpy().cumsum().tolist()
        return [items[start:end] for start, end in zip([0, *ends], ends, strict=False)]

    def as_text(self) -> pa.Table:
        return pa.table([text_column(column) for column in self.values.columns], names=self.names)

    def as_typed(self) -> pa.Table:
        return self.values

    @classmethod
    def concatenate(cls, chunks: Sequence[Self]) -> Self:
        row_numbers = np.concatenate([chunk.row_numbers for chunk in chunks])
        return cls(chunks[0].source, row_numbers, pa.concat_tables(chunk.values for chunk in chunks))


def text_column(column: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    if pa.types.is_floating(column.type):
        column = pc.if_else(pc.is_nan(column), None, column)
    try:
        return column.cast(pa.string()).fill_null("")
    except (pa.ArrowNotImplementedError, pa.ArrowInvalid):  # lists, objects and raw bytes
        texts = ["" if value is None else json_value(value).decode() for value in column.to_pylist()]
        return pa.chunked_array([texts], pa.string())


def json_value(value: object) -> bytes:
    return to_json(value, inf_nan_mode="null", bytes_mode="base64", serialize_unknown=True)


def table_of_rows(source: str, names: list[str], rows: Sequence[Sequence[str]], numbers: Sequence[int]) -> ArrowTable:
    columns = [pa.array([row[position] for row in rows], pa.string()) for position in range(len(names))]
    return ArrowTable(source, np.asarray(numbers, dtype=np.int64), pa.table(columns, names=names))
