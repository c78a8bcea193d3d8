"""Writing rows back out with added columns."""

import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, nullcontext
from functools import partial
from gzip import GzipFile
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq
from pydantic_core import to_json

from hf_labelemb.data.formats.base import Table, column_key, json_value
from hf_labelemb.data.formats.json_rows import JsonTable
from hf_labelemb.data.tables import stream_table, unpacked_name
from hf_labelemb.models.errors import InputError, quoted
from hf_labelemb.persistence.atomic import output_file

Added = Mapping[str, Sequence[Any] | np.ndarray]
Chunks = Iterator[tuple[Table, dict[str, pa.Array]]]

# A name may start with its task's, and end with a number if the rows had such a column already.
_PREDICTIONS = r"prediction(_\d+)?,[^,]*score(_\d+)?,[^,]*abstained(_\d+)?(,[^,]*path(_\d+)?)?"
_PREDICTIONS += r"(,[^,]*label_\d+(_\d+)?,[^,]*score_\d+(_\d+)?)*"  # from --top-k
_FORMULA = r"^\s*[=+\-@]|^[\t\r]"
_NUMBER = r"^[+-]?\d+(\.\d+)?$"


def write_tables(
    chunks: Iterable[tuple[Table, Added]], out: Path | None, overwrite: bool = False, last_columns: str = _PREDICTIONS
) -> int:
    """Write each chunk's own columns and then the added ones.

    Args:
        chunks: tables, each with the columns to add.
        out: a file, whose suffix gives the format; None means CSV on standard output.
        overwrite: whether any file at `out` may be replaced, and not only an earlier output.
        last_columns: a pattern for how an earlier output's column names end, joined by commas.

    Returns:
        The number of rows.
    """
    if out is None:
        sys.stdout.flush()
        row_count = _write_csv(_with_free_names(chunks), sys.stdout.buffer)
        sys.stdout.buffer.flush()
        return row_count
    write = _WRITERS.get(unpacked_name(out).suffix.lower())
    if write is None:
        raise InputError(f"Cannot tell the format of {out} from its name. End it with one of {quoted(_WRITERS)}.")
    with (
        output_file(out, overwrite, partial(_ends_with, last_columns)) as file,
        GzipFile(out.stem, "wb", 1, file) if out.suffix.lower() == ".gz" else nullcontext(file) as packed,
    ):
        return write(_with_free_names(chunks), packed)


def _ends_with(last_columns: str, path: Path) -> bool:
    try:
        table = next(stream_table(path))
    except InputError:
        return False
    names = table.records[0] if isinstance(table, JsonTable) and len(table) else table.names
    return bool(re.search(f"(?:{last_columns})$", ",".join(names)))


def _free_names(wanted: Iterable[str], existing: Iterable[str], key: Callable[[str], str] = column_key) -> list[str]:
    taken, names = set(map(key, existing)), []
    for stem in wanted:
        name, number = stem, 1
        while key(name) in taken:
            number += 1
            name = f"{stem}_{number}"
        taken.add(key(name))
        names.append(name)
    return names


def _with_free_names(chunks: Iterable[tuple[Table, Added]]) -> Chunks:
    names: list[str] | None = None
    for table, added in chunks:
        names = _free_names(added, table.names) if names is None else names
        if clashes := set(names).intersection(table.names):  # JSON rows need not all have the same keys
            raise InputError(f"{table.where(0)} or a later one has its own {quoted(clashes)}. Rename that key.")
        if any(len(values) != len(table) for values in added.values()):
            raise ValueError("An added column must have one value for each row.")
        yield table, dict(zip(names, map(_as_array, added.values()), strict=True))


def _as_array(values: Sequence[Any] | np.ndarray) -> pa.Array:
    array = pa.array(values)
    return array.cast(_known_type(array.type))


def _known_type(found: pa.DataType) -> pa.DataType:
    """A chunk of only blanks or empty lists says nothing about its type; later ones most likely hold text."""
    return {pa.null(): pa.string(), pa.list_(pa.null()): pa.list_(pa.string())}.get(found, found)


def _fitted(table: Table, values: pa.Table, schema: pa.Schema) -> pa.Table:
    """`values` in the columns of the first chunk, from which only JSON input can depart."""
    if values.schema.equals(schema):
        return values
    remedy = "This format needs the same columns throughout; write to a .jsonl file, which does not."
    if new := [name for name in values.column_names if name not in schema.names]:
        raise InputError(f"{table.where(0)} or a later one has keys that the first rows lack: {quoted(new)}. {remedy}")
    columns = [values[name] if name in values.column_names else pa.nulls(len(values)) for name in schema.names]
    try:
        # A cast alone would silently drop the new keys of a nested object.
        if not pa.unify_schemas([schema, values.schema], promote_options="permissive").equals(schema):
            raise pa.ArrowInvalid("wider than that of the first rows")
        return pa.table(columns, names=schema.names).cast(schema)
    except pa.ArrowException as error:
        raise InputError(f"{table.where(0)} or a later one holds another type of value ({error}). {remedy}") from error


def _spreadsheet_cells(column: pa.Array) -> pa.Array:
    """Tags joined as `a|b`, and an apostrophe before what a spreadsheet would run as a formula."""
    if pa.types.is_list(column.type):
        column = pc.binary_join(column.cast(pa.list_(pa.string())), "|")
    if not pa.types.is_string(column.type):
        return column
    encoded = column.dictionary_encode()  # few distinct labels, so few to test
    cells = encoded.dictionary
    is_formula = pc.and_not(pc.match_substring_regex(cells, _FORMULA), pc.match_substring_regex(cells, _NUMBER))
    return pc.if_else(is_formula, pc.binary_join_element_wise("'", cells, ""), cells).take(encoded.indices)


def _write_csv(chunks: Chunks, file: Any, delimiter: str = ",") -> int:
    schema, row_count = None, 0
    for table, added in chunks:
        values = table.as_text()
        added_names = _spreadsheet_cells(pa.array(list(added), pa.string())).to_pylist()
        for name, column in zip(added_names, added.values(), strict=True):
            values = values.append_column(name, _spreadsheet_cells(column))
        options = pyarrow.csv.WriteOptions(include_header=schema is None, delimiter=delimiter)
        schema = values.schema if schema is None else schema
        pyarrow.csv.write_csv(_fitted(table, values, schema), file, options)
        row_count += len(table)
    return row_count


def _own_columns(table: Table) -> dict[str, pa.ChunkedArray]:
    """By name, for formats in which names cannot repeat."""
    return dict(zip(_free_names(table.names, (), key=str), table.as_typed().columns, strict=True))


def _write_parquet(chunks: Chunks, file: Any) -> int:
    writer, row_count = None, 0
    with ExitStack() as stack:
        for table, added in chunks:
            values = pa.table(_own_columns(table) | added)
            if writer is None:
                schema = pa.schema(field.with_type(_known_type(field.type)) for field in values.schema)
                writer = stack.enter_context(pq.ParquetWriter(file, schema))
            writer.write_table(_fitted(table, values, writer.schema))
            row_count += len(table)
    return row_count


def _json_cells(column: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    """Each value as JSON, in bytes."""
    if column.type == pa.float32():  # as 0.9, where Python's wider float would print 0.8999999761581421
        column = pc.if_else(pc.is_finite(column), column, None)
    elif column.type == pa.string():  # one call for the whole column, which then has a value on each line
        return pa.array(to_json(column.to_pylist(), indent=0)[2:-2].split(b",\n"), pa.binary())
    elif not (pa.types.is_integer(column.type) or pa.types.is_boolean(column.type)):
        return pa.array(map(json_value, column.to_pylist()), pa.binary())
    return column.cast(pa.string()).fill_null("null").cast(pa.binary())


def _write_json_lines(chunks: Chunks, file: Any) -> int:
    row_count = 0
    for table, added in chunks:
        if not len(table):
            continue
        if isinstance(table, JsonTable):  # the row's own text is kept, so its keys and numbers stay as written
            columns = added
            pieces = [pc.binary_slice(pa.array(table.lines, pa.binary()), 0, -1)]
            comma = pc.if_else(np.fromiter(map(bool, table.records), bool), b", ", b"")
        else:
            columns, pieces, comma = _own_columns(table) | added, [b"{"], b""
        for name, column in columns.items():
            pieces += [comma, to_json(name) + b": ", _json_cells(column)]
            comma = b", "
        file.write(b"".join(pc.binary_join_element_wise(*pieces, b"}\n", b"").to_pylist()))
        row_count += len(table)
    return row_count


_WRITERS: dict[str, Callable[[Chunks, Any], int]] = {
    ".csv": _write_csv,
    ".tsv": partial(_write_csv, delimiter="\t"),
    ".jsonl": _write_json_lines,
    ".ndjson": _write_json_lines,
    ".parquet": _write_parquet,
}
