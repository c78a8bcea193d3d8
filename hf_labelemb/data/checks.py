"""Checking labelled rows before any training step, and deriving the label set from them."""

import difflib
import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

from hf_labelemb.data.examples import Examples, label_counts, names_of
from hf_labelemb.data.limits import MAX_LABELS
from hf_labelemb.data.targets import known_task
from hf_labelemb.data.texts import label_name
from hf_labelemb.models.errors import InputError, quoted
from hf_labelemb.models.label_set import Label, LabelSet, Task

logger = logging.getLogger(__name__)

# One example of each label is a fair few-shot set, unless there are this many labels, or this many that hold digits.
_MANY_ONE_OFF_NAMES = 200
_MANY_ONE_OFF_CODES = 20


def build_label_set(
    examples: Examples, described: Sequence[tuple[str | None, Label]] = (), known: LabelSet | None = None
) -> LabelSet:
    """The labels that the rows use, sorted by value. A label described without a task applies to every task.

    With a model's `known` labels, the result holds those first, and then the new ones.
    """
    if not examples.texts or not examples.targets:
        raise InputError("There are no labelled rows to learn from. Give at least one text for each of two labels.")
    if not any(map(str.strip, examples.texts)):
        raise InputError(f"No row, from {examples.where(0)} on, has a text. Check --text-column.")
    descriptions = {(task, label_name(label.name)): label for task, label in described}
    tasks = [_build_task(examples, name, descriptions, known_task(known, name)) for name in examples.targets]
    _report_blanks(examples)
    return reduce(LabelSet.with_task, tasks, known or LabelSet(()))


def with_unseen_labels(examples: Examples, label_set: LabelSet) -> LabelSet:
    """`label_set` with the rows' other labels at the end of their tasks, so that they can be scored as missed.

    A task that the model lacks is refused, and so are rows whose labels are mostly unseen: that is the wrong file.
    """
    for name, targets in examples.targets.items():
        task = known_task(label_set, name)
        if task is None:
            if labelled := [row for row, target in enumerate(targets) if target is not None]:
                raise InputError(
                    f"{examples.where(labelled[0])}: the task {name!r} is not in the training data, whose tasks are "
                    f"{quoted(label_set.task_names)}. Name the rows' task, or their label column, after one of those."
                )
            continue
        counts = label_counts(targets)
        if not (unseen := [label for label in counts if label not in task.positions]):
            continue
        close = difflib.get_close_matches(unseen[0], task.names, n=1)
        problem = (
            f"{_first_place(examples, name, unseen[0])}: the label {unseen[0]!r}{_of_task(examples, name)} is not in "
            "the training data. "
            + (f"Did you mean {close[0]!r}?" if close else f"The known labels are {quoted(task.names)}.")
            + (f" Also unseen: {quoted(unseen[1:], limit=5)}." if unseen[1:] else "")
        )
        missed = sum(counts[label] for label in unseen)
        if 2 * missed > counts.total():
            raise InputError(f"{problem} Most of the labels here are unseen, so check the file and its label column.")
        logger.warning(f"{problem} Unseen labels are counted as missed: {missed:,} of {counts.total():,}.")
        label_set = label_set.with_task(task.with_labels(task.labels + tuple(map(Label, unseen))))
    return label_set


def _first_place(examples: Examples, task: str, label: str) -> str:
    return examples.where(next(row for row, target in enumerate(examples.targets[task]) if label in names_of(target)))


def _of_task(examples: Examples, name: str) -> str:
    return f" of task {name!r}" if len(examples.targets) > 1 else ""


def _build_task(
    examples: Examples, name: str, descriptions: dict[tuple[str | None, str], Label], old: Task | None
) -> Task:
    counts = label_counts(examples.targets[name])
    multi_label = list in set(map(type, examples.targets[name]))
    value_type = examples.value_types.get(name, "str")
    described = {label: descriptions.get((name, label)) or descriptions.get((None, label)) for label in counts}
    if old and old.multi_label != multi_label:
        raise InputError(f"Task {name!r} takes {'lists of tags' if old.multi_label else 'one label'} per row.")
    if counts or not (old and multi_label):  # a correction may say only that a text has no tags
        _check_label_count(examples, name, counts, needs_two=not (multi_label or old))
    if not any(described.values()):
        _refuse_ids(
            examples, name, Counter({label: counts[label] for label in counts if not old or label not in old.positions})
        )

    try:
        names = sorted(counts, key={"int": int, "float": float}.get(value_type, str))
    except ValueError:  # a model of numbers is given a label of another kind
        names = sorted(counts)
    labels = tuple(replace(described[label] or Label(label), name=label) for label in names)
    if old:
        return old.with_labels(old.labels + tuple(label for label in labels if label.name not in old.positions))
    return Task(name, labels, multi_label, value_type)


def _check_label_count(examples: Examples, name: str, counts: Counter[str], needs_two: bool) -> None:
    of_task = _of_task(examples, name)
    if not counts:
        raise InputError(
            f"No row, from {examples.where(0)} on, has a label{of_task}. Fill in the labels, or check --label-column."
        )
    first = next(iter(counts))
    if len(counts) == 1 and needs_two:
        raise InputError(
            f"Every label{of_task}, from {_first_place(examples, name, first)} on, is {first!r}. "
            "A classifier needs at least two; add rows with another label, or check --label-column."
        )
    if len(counts) > MAX_LABELS:
        raise InputError(
            f"There are {len(counts):,} different labels{of_task}, such as {first!r} "
            f"({_first_place(examples, name, first)}); the limit is {MAX_LABELS:,}. "
            "If the column holds ids, pass the right one with --label-column; otherwise merge the rare labels."
        )


def _refuse_ids(examples: Examples, name: str, counts: Counter[str]) -> None:
    one_offs = [label for label, count in counts.items() if count == 1]
    if len(one_offs) < 0.9 * counts.total():
        return
    codes = sum(any(map(str.isdigit, label)) for label in one_offs)
    if len(one_offs) >= _MANY_ONE_OFF_NAMES or codes >= _MANY_ONE_OFF_CODES:
        raise InputError(
            f"The labels{_of_task(examples, name)} look like ids: {len(one_offs):,} of {counts.total():,} occur only "
            f"once, such as {one_offs[0][:80]!r} ({_first_place(examples, name, one_offs[0])}). "
            "Pass the right column with --label-column, or describe the labels with --labels if they are meant."
        )


def _report_blanks(examples: Examples) -> None:
    total = len(examples.texts)
    columns = list(examples.targets.values())
    unlabelled = list(range(total)) if all(None in targets for targets in columns) else []
    for targets in columns:
        unlabelled = [row for row in unlabelled if targets[row] is None]
    if unlabelled:
        logger.warning(
            "%s of %s rows have no label and are not learned from (the first is %s).",
            f"{len(unlabelled):,}",
            f"{total:,}",
            examples.where(unlabelled[0]),
        )
    blanks = {name: targets.count(None) for name, targets in examples.targets.items()}
    if partly := [f"{name} {total - count:,}" for name, count in blanks.items() if count > len(unlabelled)]:
        logger.info("Of %s rows, these tasks have labels for fewer: %s.", f"{total:,}", ", ".join(partly))
    if empty := [row for row, text in enumerate(examples.texts) if not text or text.isspace()]:
        logger.warning(
            "%s of %s rows have no text (the first is %s).", f"{len(empty):,}", f"{total:,}", examples.where(empty[0])
        )
