"""The tables that `discover`, `suggest`, `label` and `audit` read and write."""

import logging
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from hf_labelemb.models.errors import InputError

if TYPE_CHECKING:
    from hf_labelemb.data.columns import Columns
    from hf_labelemb.data.examples import Examples
    from hf_labelemb.data.tables import ReadOptions

logger = logging.getLogger(__name__)

Encoder = Annotated[str | None, Option(help="A sentence encoder's Hub id or folder. By default a MiniLM.")]
LabelsFile = Annotated[Path | None, Option("--labels", help="The labels to expect: a table of label, description.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace an output file that exists.")]
Seed = Annotated[int, Option(min=0, max=2**24, help="The same seed gives the same result.")]


def read_partly_labelled(
    data: str, columns: "Columns", reading: "ReadOptions", blank_is_no_tags: bool = False
) -> "Examples":
    """Rows that may have a label column. An empty cell means "not labelled yet", by default also among tags."""
    from hf_labelemb.data.columns import read_examples, texts_of
    from hf_labelemb.data.examples import Examples
    from hf_labelemb.data.tables import read_table
    from hf_labelemb.models.label_set import DEFAULT_TASK

    table = read_table(data, reading, columns.names or ["text"])
    if not (columns.labels or columns.tag_columns or table.find("label") or table.find("labels")):
        return Examples(texts_of(table, columns), {DEFAULT_TASK: [None] * len(table)}, where=table.where)
    if data == "-":
        raise InputError("Rows with a label column cannot come from standard input here. Give the name of their file.")
    examples, _ = read_examples([data], columns, reading)
    if not blank_is_no_tags:
        examples.targets = {task: [target or None for target in targets] for task, targets in examples.targets.items()}
    return examples


def check_outputs(outputs: Sequence[Path | None], inputs: Sequence[str | Path | None], overwrite: bool) -> None:
    """Refuse before the work starts. People edit these tables, so even an earlier one is not replaced unasked."""
    taken = {Path(path).resolve() for path in inputs if path}
    for out in filter(None, outputs):
        if out.resolve() in taken:
            raise InputError(f"This command already reads or writes {out}. Choose another name for the output.")
        if out.exists() and not overwrite:
            raise InputError(f"{out} exists, and may hold your edits. Choose another name, or add --overwrite.")
        taken.add(out.resolve())


def file_and_row(where: Callable[[int], str], rows: Sequence[int]) -> dict[str, list[Any]]:
    """The columns that say where rows came from, counted as a spreadsheet does."""
    places = [where(row).rpartition(", row ") for row in rows]
    return {"file": [file for file, _, _ in places], "row": [int(number) for _, _, number in places]}


def write_sheet(columns: Mapping[str, Any], out: Path | None, overwrite: bool) -> None:
    """Write numbered rows to a file, or else print them as CSV. No cell can run as a spreadsheet's formula."""
    import numpy as np
    import pyarrow as pa

    from hf_labelemb.data.tables import Table
    from hf_labelemb.persistence.output import write_tables

    numbers = np.arange(len(next(iter(columns.values())))) + 1
    # `write_tables` guards only the columns that are added, so all that hold text are.
    write_tables([(Table("", numbers, pa.table({"number": numbers})), columns)], out, overwrite)
    if out:
        logger.info(f"Wrote {len(numbers):,} rows to {out}.")


def shortened(text: str, length: int) -> str:
    """The text on one line, of at most `length` characters."""
    line = " ".join(text.split())
    return line if len(line) <= length else line[: length - 1] + "…"
