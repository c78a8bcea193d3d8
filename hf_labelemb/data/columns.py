"""From tables to labelled rows: which column is what."""

import logging
from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from hf_labelemb.data.examples import Examples, Target
from hf_labelemb.data.formats.base import Cell, column_key
from hf_labelemb.data.formats.hub import hub_dataset
from hf_labelemb.data.parents import with_row_parents
from hf_labelemb.data.tables import NO_OPTIONS, ReadOptions, Table, read_table, unpacked_name
from hf_labelemb.data.tags import NEVER_SPLIT, parse_targets
from hf_labelemb.data.targets import conform, known_task, lone_task_name, rows_by_task
from hf_labelemb.data.texts import checked_texts, label_name
from hf_labelemb.models.errors import InputError, quoted
from hf_labelemb.models.label_set import Label, LabelSet

logger = logging.getLogger(__name__)

TASK_PER_FILE = "@file"
TAG_COLUMNS_TASK = "tags"  # the name of the 0/1 columns' task, when there are other tasks
_FLAGS = dict.fromkeys(("1", "1.0", "true", "yes", "y", "x"), True) | dict.fromkeys(
    ("", "0", "0.0", "false", "no", "n"), False
)


@dataclass(frozen=True)
class Columns:
    """Which column is what. Empty or None means "not given". A model stores the resolved form."""

    text: list[str] = field(default_factory=list)  # joined in this order
    labels: list[str] = field(default_factory=list)  # a task each
    task: str | None = None  # names each row's task; "@file" makes a task of each file
    group: str | None = None
    tag_separator: str | None = None  # "none" never splits
    tag_columns: list[str] = field(default_factory=list)  # a 0/1 column for each tag
    parents: list[str] = field(default_factory=list)  # the label's ancestors, outermost first

    @property
    def names(self) -> list[str]:
        """Every column that is named, as `expected` for the table reader."""
        return [*self.text, *self.labels, *self.tag_columns, *self.parents, *filter(None, (self.task, self.group))]


@dataclass
class _TaskCells:
    column: str
    rows: list[int] = field(default_factory=list)
    cells: list[Cell] = field(default_factory=list)


def texts_of(table: Table, columns: Columns) -> list[str]:
    """The text of each row. A table with one column is its texts, whatever the column is called."""
    names = table.names if len(table.names) == 1 else columns.text or ["text"]
    remedy = "Name the column that holds the text with --text-column."
    parts = [_text_cells(table, table.require(name, remedy)) for name in names]
    if len(parts) == 1:
        return parts[0]
    return checked_texts(["\n".join(filter(None, row)) for row in zip(*parts, strict=True)], table.where)


def read_examples(
    sources: Sequence[str | Path],
    columns: Columns,
    options: ReadOptions = NO_OPTIONS,
    label_set: LabelSet | None = None,
) -> tuple[Examples, Columns]:
    """Read labelled rows, and say which columns they came from. With a model's `label_set`, read them as its tasks."""
    _check_sources(sources, columns, options, label_set)
    texts: list[str] = []
    groups: list[str] = []
    above: list[tuple[str, ...]] = []
    tasks: dict[str, _TaskCells] = {}
    places = _Places()
    resolved: list[Columns] = []
    for source in sources:
        table = read_table(source, options, [*columns.names, *(label_set.task_names if label_set else ())])
        if not len(table):
            raise InputError(f"{table.source} has no rows. It needs a header and then a row for each text.")
        found = _resolve(table, columns, label_set)
        resolved.append(found)
        table_texts = texts_of(table, found)
        by_column = {name: table.cells(name) for name in found.labels}
        if found.tag_columns:
            by_column[TAG_COLUMNS_TASK] = _flagged_tags(table, found.tag_columns)
        kept = _data_rows(table, found, table_texts, by_column)

        start = len(texts)
        places.add(table, kept)
        texts += [table_texts[row] for row in kept]
        groups += _names(table, found.group, kept) if found.group else [""] * len(kept)
        if columns.parents:
            cells_above = [_names(table, name, kept) for name in found.parents]
            above += zip(*cells_above, strict=True) if cells_above else [()] * len(kept)
        for column, all_cells in by_column.items():
            cells = [all_cells[row] for row in kept]
            if found.task and found.task != TASK_PER_FILE:
                where = lambda row, start=start: places(start + row)  # noqa: E731
                task_rows = rows_by_task(_names(table, found.task, kept), cells, where)
            else:
                name = _task_name(source, column, found, len(by_column), label_set)
                task_rows = {name: list(range(len(kept)))}
            for name, rows in task_rows.items():
                task = tasks.setdefault(name, _TaskCells(column))
                task.rows += [start + row for row in rows]
                task.cells += [cells[row] for row in rows]

    targets = {
        name: _targets(task, len(texts), columns.tag_separator, label_set, name, places, len(tasks) == 1)
        for name, task in tasks.items()
    }
    examples = Examples(texts, targets, groups if any(groups) else None, where=places)
    examples = conform(examples, label_set) if label_set else examples
    return with_row_parents(examples, above, label_set) if columns.parents else examples, resolved[0]


def read_labels_file(path: str | Path) -> list[tuple[str | None, Label]]:
    """Read a table with a `label` column and optional `description`, `parent` and `task` columns."""
    optional = ("description", "parent", "task")
    table = read_table(path, expected=optional)
    table.require("label", "A labels file needs the header `label`, and may add `description`, `parent` and `task`.")
    rows = range(len(table))
    columns = [_names(table, name, rows) if table.find(name) else [""] * len(table) for name in ("label", *optional)]
    described: dict[tuple[str | None, str], Label] = {}
    for row, (name, description, parent, task) in enumerate(zip(*columns, strict=True)):
        if not name:
            if description or parent:
                raise InputError(f"{table.where(row)} describes {description or parent!r} but has no label. Add one.")
            continue
        label = Label(name, description, parent or None)
        if described.setdefault((task or None, name), label) != label:
            raise InputError(
                f"{table.where(row)} lists the label {name!r} again, differently. "
                "Keep one row for it, or add a `task` column if it belongs to several tasks."
            )
    return [(task, label) for (task, _), label in described.items()]


class _Places:
    """Names the file and row of each example, without keeping the tables."""

    def __init__(self) -> None:
        self._starts = [0]
        self._files: list[tuple[str, Any]] = []

    def add(self, table: Table, kept: list[int]) -> None:
        self._starts.append(self._starts[-1] + len(kept))
        self._files.append((table.source, table.row_numbers[kept]))

    def __call__(self, row: int) -> str:
        position = bisect_right(self._starts, row) - 1
        source, numbers = self._files[position]
        return f"{source}, row {numbers[row - self._starts[position]]}"


def _check_sources(
    sources: Sequence[str | Path], columns: Columns, options: ReadOptions, label_set: LabelSet | None
) -> None:
    if not sources:
        raise InputError("No data was given. Name a file or a Hub data set.")
    if columns.task and len(columns.labels) + bool(columns.tag_columns) > 1:
        raise InputError("--task-column goes with one label column; several label columns are already a task each.")
    if columns.parents and len(columns.labels) + bool(columns.tag_columns) > 1:
        raise InputError("--parent-column goes with one label column. For several, give the parents with --labels.")
    stems = [unpacked_name(source).stem for source in sources]
    if columns.task == TASK_PER_FILE and len(set(stems)) < len(stems):
        raise InputError(f"Each file names its task, but the names repeat: {quoted(stems)}. Rename the files.")
    for source in sources:
        # The default split is the training rows, on which a model would score deceptively well.
        if label_set and not options.split and (dataset := hub_dataset(str(source))) and not dataset[1]:
            raise InputError(f"Say which split of {source} to score, as in {source}:test or --split test.")


def _resolve(table: Table, given: Columns, label_set: LabelSet | None) -> Columns:
    """Fill in the defaults. Rows for an existing model need not have every column that it was trained with."""
    columns = replace(given, text=list(given.text) or ["text"])
    for name in columns.text:
        table.require(name, "Name the column that holds the text with --text-column.")
    if label_set:
        columns = _narrowed(table, columns, label_set)
    if not columns.labels and not columns.tag_columns:
        columns = replace(columns, labels=[_default_label_column(table)])

    task = None if columns.task == TASK_PER_FILE else columns.task
    flags: dict[str, Sequence[str | None]] = {
        "label": columns.labels,
        "tag": columns.tag_columns,
        "task": [task],
        "group": [columns.group],
        "parent": columns.parents,
    }
    for flag, names in flags.items():
        for name in filter(None, names):
            table.require(name, f"Pass --{flag}-column with one of them.")
    if both := {table.find(name) for name in columns.text} & {table.find(name) for name in columns.labels}:
        raise InputError(f"Column {quoted(both)} cannot be both the text and the label. Check --label-column.")
    return columns


def _narrowed(table: Table, columns: Columns, label_set: LabelSet) -> Columns:
    def present(names: Sequence[str]) -> list[str]:
        return [name for name in names if table.find(name) is not None]

    one_task = len(label_set.tasks) == 1
    labels = present(columns.labels)
    tag_columns = columns.tag_columns if present(columns.tag_columns) else []
    task = columns.task
    if not one_task and not (task or columns.labels or tag_columns):  # a model from Python remembers no columns
        task = table.find("task")
        labels = [] if task else present(label_set.task_names)
    if one_task and task and not present([task]):
        task = None
    if not labels and not tag_columns:
        unused = [name for name in table.names if column_key(name) not in map(column_key, columns.names)]
        labels = (present(["label", "labels"]) or unused) if one_task else []
        if len(labels) != 1:
            labels, tag_columns = columns.labels, columns.tag_columns  # for the error that names them
        elif columns.labels:
            logger.warning(
                "%s has no column %r; taking the labels from %r.", table.source, columns.labels[0], labels[0]
            )
    group = columns.group if columns.group and present([columns.group]) else None
    parents = columns.parents if present(columns.parents) else []
    return replace(columns, labels=labels, tag_columns=tag_columns, task=task, group=group, parents=parents)


def _default_label_column(table: Table) -> str:
    found = [name for name in ("label", "labels") if table.find(name)]
    if len(found) > 1:
        raise InputError(f"{table.source} has both a 'label' and a 'labels' column. Choose with --label-column.")
    if not found:
        remedy = "Name the label column with --label-column, or each 0/1 column of a tag with --tag-column."
        table.require("label", remedy)
    return found[0]


def _task_name(source: str | Path, column: str, columns: Columns, column_count: int, label_set: LabelSet | None) -> str:
    if columns.task == TASK_PER_FILE:
        return label_name(unpacked_name(source).stem)
    if column_count == 1 and (label_set is None or len(label_set.tasks) == 1):
        return lone_task_name(label_set)
    known = {column_key(name): name for name in label_set.task_names} if label_set else {}
    return known.get(column_key(column), label_name(column))


def _text_cells(table: Table, name: str) -> list[str]:
    cells = table.cells(name)
    try:
        return checked_texts(cells, table.where)
    except TypeError:  # a list of sentences or messages
        return checked_texts([cell if isinstance(cell, str) else "\n".join(cell) for cell in cells], table.where)


def _names(table: Table, column: str, rows: Sequence[int]) -> list[str]:
    cells = _text_cells(table, column)
    names = {cell: label_name(cell) for cell in set(cells)}
    return [names[cells[row]] for row in rows]


def _flagged_tags(table: Table, tag_columns: list[str]) -> list[Any]:
    tags: list[list[str]] = [[] for _ in range(len(table))]
    for name in tag_columns:
        for row, cell in enumerate(_text_cells(table, name)):
            flag = _FLAGS.get(cell.strip().lower())
            if flag is None:
                raise InputError(f"{table.where(row)}: tag column {name!r} holds {cell!r}. Write 1, 0 or nothing.")
            if flag:
                tags[row].append(name)
    return tags


def _data_rows(table: Table, columns: Columns, texts: list[str], by_column: dict[str, list[Any]]) -> list[int]:
    """All rows but the empty ones, and headers that repeat because files were joined end to end."""
    header_text = "\n".join(table.require(name) for name in columns.text)
    header_cells = {name: table.find(name) for name in by_column}

    def is_data(row: int) -> bool:
        if texts[row] == header_text:
            return any(cells[row] != header_cells[name] for name, cells in by_column.items())
        return any("".join(cells[row]).strip() for cells in by_column.values())

    return [row for row, text in enumerate(texts) if (text.strip() and text != header_text) or is_data(row)]


def _targets(
    found: _TaskCells,
    row_count: int,
    separator: str | None,
    label_set: LabelSet | None,
    name: str,
    where: Callable[[int], str],
    only_task: bool,
) -> list[Target]:
    separator = NEVER_SPLIT if separator and separator.lower() == NEVER_SPLIT else separator
    task = known_task(label_set, name)
    parsed = parse_targets(found.cells, found.column, separator, task, lambda row: where(found.rows[row]), only_task)
    targets: list[Target] = [None] * row_count
    for row, target in zip(found.rows, parsed, strict=True):
        targets[row] = target
    return targets
