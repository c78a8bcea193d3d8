"""From tables to labelled rows: which column is what."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import repeat
from pathlib import Path
from typing import Any

from hf_labelemb.data.examples import Examples
from hf_labelemb.data.formats.base import column_key
from hf_labelemb.data.formats.header import refuse_missing_header
from hf_labelemb.data.formats.hub import hub_dataset
from hf_labelemb.data.label_cells import flagged_tags, label_cells, rejected_rows
from hf_labelemb.data.parents import with_row_parents
from hf_labelemb.data.tables import NO_OPTIONS, ReadOptions, Table, read_table, unpacked_name
from hf_labelemb.data.tags import parse_targets
from hf_labelemb.data.targets import conform, known_task, lone_task_name, rows_by_task
from hf_labelemb.data.texts import checked_texts, joined_pair, label_name
from hf_labelemb.models.errors import InputError, quoted
from hf_labelemb.models.label_set import Label, LabelSet

logger = logging.getLogger(__name__)

TASK_PER_FILE = "@file"
TAG_COLUMNS_TASK = "tags"  # the name of the 0/1 columns' task, when there are other tasks
_WRAPPERS = ("data", "fields", "inputs")  # where labelling tools keep the fields that they were given
_OTHER_LABEL_COLUMNS = ("accept", "annotations", "cats", "intent")  # of Prodigy, Label Studio, spaCy and Rasa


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
    pair: bool = False  # whether the two text columns are a pair to compare, and not parts of one text

    @property
    def names(self) -> list[str]:
        """Every column that is named, as `expected` for the table reader."""
        return [*self.text, *self.labels, *self.tag_columns, *self.parents, *filter(None, (self.task, self.group))]


def texts_of(table: Table, columns: Columns) -> list[str]:
    """The text of each row. A table with one column is its texts, whatever the column is called."""
    names = columns.text or ["text"]
    parts = [_text_cells(table, name) for name in dict.fromkeys(_text_column(table, name) for name in names)]
    if columns.pair and parts[0]:
        if len(parts) != 2:
            raise InputError(f"A pair has two text columns, not {len(parts)}. Give --text-column twice.")
        return checked_texts(list(map(joined_pair, *parts)), table.where)
    if len(parts) == 1:
        return parts[0]
    return checked_texts(["\n".join(filter(None, row)) for row in zip(*parts, strict=True)], table.where)


def has_labels(table: Table, columns: Columns, label_set: LabelSet) -> bool:
    """Whether the table has a column that is named like those that a model's labels come from."""
    return any(map(table.find, [*columns.labels, *columns.tag_columns, *label_set.task_names, "label", "labels"]))


def read_examples(
    sources: Sequence[str | Path],
    columns: Columns,
    options: ReadOptions = NO_OPTIONS,
    label_set: LabelSet | None = None,
) -> tuple[Examples, Columns]:
    """Read labelled rows.

    Args:
        sources: files, folders or Hub data sets, whose rows are put end to end.
        columns: which column is what, as far as it is known.
        options: what the sources do not say about themselves.
        label_set: a model's labels, to read the rows as its tasks.

    Returns:
        The rows, and the columns that the first source's came from.
    """
    _check_sources(sources, columns, options, label_set)
    texts: list[str] = []
    groups: list[str] = []
    above: list[tuple[str, ...]] = []
    places: list[tuple[str, int]] = []
    tasks: dict[str, tuple[str, dict[int, Any]]] = {}  # each task's column, and its cells by row
    resolved: list[Columns] = []
    where = lambda row: "{}, row {}".format(*places[row])  # noqa: E731
    for source in sources:
        table = read_table(source, options, [*columns.names, *(label_set.task_names if label_set else ())])
        resolved.append(found := _resolve(table, columns, label_set))
        table_texts, start = texts_of(table, found), len(texts)
        by_column = {name: label_cells(table, name) for name in found.labels}
        if found.tag_columns:
            by_column[TAG_COLUMNS_TASK] = flagged_tags(table, found.tag_columns)
        kept = _data_rows(table, found, table_texts, by_column)
        texts += [table_texts[row] for row in kept]
        places += zip(repeat(table.source), table.row_numbers[kept].tolist())
        groups += _names(table, found.group, kept)
        if columns.parents:
            above += zip(*(_names(table, name, kept) for name in found.parents or [""]), strict=True)
        for column, all_cells in by_column.items():
            cells = [all_cells[row] for row in kept]
            if found.task and found.task != TASK_PER_FILE:
                task_rows = rows_by_task(_names(table, found.task, kept), cells, lambda row: where(start + row))  # noqa: B023
            else:
                task_rows = {_task_name(source, column, found, len(by_column), label_set): list(range(len(kept)))}
            for name, rows in task_rows.items():
                tasks.setdefault(name, (column, {}))[1].update((start + row, cells[row]) for row in rows)

    examples = Examples(texts, {}, groups if any(groups) else None, where=where)
    for name, (column, by_row) in tasks.items():
        cells, task = list(map(by_row.get, range(len(texts)))), known_task(label_set, name)
        examples.targets[name] = parse_targets(cells, column, columns.tag_separator, task, where, len(tasks) == 1)
    examples = conform(examples, label_set) if label_set else examples
    return with_row_parents(examples, above, label_set) if columns.parents else examples, resolved[0]


def read_labels_file(path: str | Path) -> list[tuple[str | None, Label]]:
    """Read a table with a `label` column and optional `description`, `parent` and `task` columns."""
    optional = ("description", "parent", "task")
    table = read_table(path, expected=optional)
    table.require("label", "A labels file needs the header `label`, and may add `description`, `parent` and `task`.")
    columns = [_names(table, table.find(name), range(len(table))) for name in ("label", *optional)]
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


def _check_sources(
    sources: Sequence[str | Path], columns: Columns, options: ReadOptions, label_set: LabelSet | None
) -> None:
    if not sources:
        raise InputError("No data was given. Name a file or a Hub data set.")
    if (columns.task or columns.parents) and len(columns.labels) + bool(columns.tag_columns) > 1:
        remedy = "several label columns are already a task each" if columns.task else "give the parents with --labels"
        raise InputError(f"--{'task' if columns.task else 'parent'}-column goes with one label column; {remedy}.")
    stems = [unpacked_name(source).stem for source in sources]
    if columns.task == TASK_PER_FILE and len(set(stems)) < len(stems):
        raise InputError(f"Each file names its task, but the names repeat: {quoted(stems)}. Rename the files.")
    for source in sources:
        # The default split is the training rows, on which a model would score deceptively well.
        if label_set and not options.split and (dataset := hub_dataset(str(source))) and not dataset[1]:
            raise InputError(f"Say which split of {source} to score, as in {source}:validation or {source}:test.")


def _resolve(table: Table, given: Columns, label_set: LabelSet | None) -> Columns:
    """Fill in the defaults. Rows for an existing model need not have every column that it was trained with."""
    if not len(table):
        raise InputError(f"{table.source} has no rows. It needs a header and then a row for each text.")
    columns = replace(given, text=list(given.text) or ["text"])
    texts = {_text_column(table, name) for name in columns.text}
    columns = _narrowed(table, columns, label_set) if label_set else columns
    if not columns.labels and not columns.tag_columns:
        columns = replace(columns, labels=[_default_label_column(table)])
    flags = {"label": columns.labels, "tag": columns.tag_columns, "parent": columns.parents}
    for flag, names in (flags | {"task": {columns.task} - {TASK_PER_FILE}, "group": {columns.group}}).items():
        for name in filter(None, names):
            table.require(name, f"Pass --{flag}-column with one of them.")
    if both := texts.intersection(map(table.find, columns.labels)):
        raise InputError(f"Column {quoted(both)} cannot be both the text and the label. Check --label-column.")
    return columns


def _text_column(table: Table, name: str) -> str:
    found = next(filter(None, map(table.find, [name, *(f"{wrapper}.{name}" for wrapper in _WRAPPERS)])), None)
    if not found and len(table.names) == 1 and dict not in map(type, table.nested(table.names[0])):
        return table.names[0]
    if not found or found.isdecimal():  # a number may match a cell of data by chance
        refuse_missing_header(table, name)
    return found or table.require(name, "Name the column that holds the text with --text-column.")


def _narrowed(table: Table, columns: Columns, label_set: LabelSet) -> Columns:
    def present(names: Sequence[str]) -> list[str]:
        return [name for name in names if table.find(name) is not None]

    one_task, labels = len(label_set.tasks) == 1, present(columns.labels)
    tag_columns = columns.tag_columns if present(columns.tag_columns) else []
    task = columns.task and table.find(columns.task) if one_task else columns.task
    if not one_task and not (task or columns.labels or tag_columns):  # a model from Python remembers no columns
        task = table.find("task")
        labels = [] if task else present(label_set.task_names)
    if not labels and not tag_columns:
        unused = list({*table.names} - {table.locate(name)[0] for name in columns.names})
        labels = (present(["label", "labels"]) or present(_OTHER_LABEL_COLUMNS)[:1] or unused) if one_task else []
        if len(labels) != 1:
            labels, tag_columns = columns.labels, columns.tag_columns  # for the error that names them
        elif columns.labels:
            logger.warning("%s has no column %r; taking labels from %r.", table.source, columns.labels[0], labels[0])
    group = columns.group and table.find(columns.group)
    parents = columns.parents if present(columns.parents) else []
    return replace(columns, labels=labels, tag_columns=tag_columns, task=task, group=group, parents=parents)


def _default_label_column(table: Table) -> str:
    found = [name for name in ("label", "labels") if table.find(name)]
    if len(found) > 1:
        raise InputError(f"{table.source} has both a 'label' and a 'labels' column. Choose with --label-column.")
    remedy = "Name the label column with --label-column, or each 0/1 column of a tag with --tag-column."
    return next(filter(table.find, [*found, *_OTHER_LABEL_COLUMNS]), None) or table.require("label", remedy)


def _task_name(source: str | Path, column: str, columns: Columns, column_count: int, label_set: LabelSet | None) -> str:
    if columns.task == TASK_PER_FILE:
        return label_name(unpacked_name(source).stem)
    if column_count == 1 and (label_set is None or len(label_set.tasks) == 1):
        return lone_task_name(label_set)
    known = {column_key(name): name for name in label_set.task_names} if label_set else {}
    return known.get(column_key(column), label_name(column))


def _text_cells(table: Table, name: str) -> list[str]:
    texts = [cell if isinstance(cell, str) else "\n".join(cell) for cell in table.cells(name)]  # a list of messages
    return checked_texts(texts, table.where)


def _names(table: Table, column: str | None, rows: Sequence[int]) -> list[str]:
    cells = _text_cells(table, column) if column else [""] * len(table)
    names = {cell: label_name(cell) for cell in set(cells)}
    return [names[cells[row]] for row in rows]


def _data_rows(table: Table, columns: Columns, texts: list[str], by_column: dict[str, list[Any]]) -> list[int]:
    """All rows but the rejected ones, the empty ones, and headers that repeat because files were joined end to end."""
    header_text = "\n".join(_text_column(table, name) for name in columns.text)
    rejected = rejected_rows(table, columns.labels)
    headers = {name: table.locate(name)[0] for name in by_column}

    def is_data(row: int) -> bool:
        if texts[row] == header_text:
            return any(headers[name] not in (cells[row], *cells[row]) for name, cells in by_column.items())
        return any("".join(cells[row]).strip() for cells in by_column.values())

    filled = (row for row, text in enumerate(texts) if (text.strip() and text != header_text) or is_data(row))
    return [row for row in filled if row not in rejected]
