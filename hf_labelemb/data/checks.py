"""Checking labelled rows before any training step, and deriving the label set from them."""

import difflib
import logging
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

from hf_labelemb.data.examples import Examples, Target
from hf_labelemb.data.limits import MAX_LABELS
from hf_labelemb.data.targets import known_task
from hf_labelemb.data.texts import label_name
from hf_labelemb.models.errors import InputError, quoted
from hf_labelemb.models.label_set import Label, LabelSet, Task

__all__ = ["build_label_set", "check_known", "label_name"]

logger = logging.getLogger(__name__)

# One example of each label is a fair few-shot set, unless there are this many labels, or this many that hold digits.
_MANY_ONE_OFF_NAMES = 200
_MANY_ONE_OFF_CODES = 20


def build_label_set(examples: Examples, described: Sequence[tuple[str | None, Label]] = ()) -> LabelSet:
    """The labels that the rows use, sorted by value. A label described without a task applies to every task."""
    if not examples.texts or not examples.targets:
        raise InputError("There are no labelled rows to learn from. Give at least one text for each of two labels.")
    if not any(map(str.strip, examples.texts)):
        raise InputError(f"No row, from {examples.where(0)} on, has a text. Check --text-column.")
    descriptions = {(task, label_name(label.name)): label for task, label in described}
    label_set = LabelSet(tuple(_build_task(examples, name, descriptions) for name in examples.targets))
    _report_blanks(examples)
    return label_set


def check_known(examples: Examples, label_set: LabelSet) -> None:
    """Refuse the first row whose task or label the model does not have."""
    for name, targets in examples.targets.items():
        task = known_task(label_set, name)
        if task is None:
            if labelled := [row for row, target in enumerate(targets) if target is not None]:
                raise InputError(
                    f"{examples.where(labelled[0])}: the task {name!r} is not in the training data, whose tasks are "
                    f"{quoted(label_set.task_names)}. Name the rows' task, or their label column, after one of those."
                )
        elif unknown := [label for label in _count(targets) if label not in task.positions]:
            close = difflib.get_close_matches(unknown[0], task.names, n=1)
            hint = f"Did you mean {close[0]!r}?" if close else f"The known labels are {quoted(task.names)}."
            others = f" Also unknown: {quoted(unknown[1:], limit=5)}." if unknown[1:] else ""
            raise InputError(
                f"{_first_place(examples, name, unknown[0])}: the label {unknown[0]!r}{_of_task(examples, name)} is "
                f"not in the training data. {hint} Correct or remove the row, or train with that label.{others}"
            )


def _count(targets: list[Target]) -> Counter[str]:
    if list in set(map(type, targets)):
        return Counter(name for target in targets for name in _as_names(target))
    return Counter(filter(None, targets))  # type: ignore[arg-type]


def _as_names(target: Target) -> list[str]:
    return [target] if isinstance(target, str) else target or []


def _first_place(examples: Examples, task: str, label: str) -> str:
    return examples.where(next(row for row, target in enumerate(examples.targets[task]) if label in _as_names(target)))


def _of_task(examples: Examples, name: str) -> str:
    return f" of task {name!r}" if len(examples.targets) > 1 else ""


def _build_task(examples: Examples, name: str, descriptions: dict[tuple[str | None, str], Label]) -> Task:
    counts = _count(examples.targets[name])
    multi_label = list in set(map(type, examples.targets[name]))
    value_type = examples.value_types.get(name, "str")
    described = {label: descriptions.get((name, label)) or descriptions.get((None, label)) for label in counts}
    _check_label_count(examples, name, counts, multi_label)
    if not any(described.values()):
        _refuse_ids(examples, name, counts)
    _report_near_twins(examples, name, counts)

    names = sorted(counts, key={"int": int, "float": float}.get(value_type, str))
    labels = tuple(replace(described[label] or Label(label), name=label) for label in names)
    return Task(name, labels, multi_label, value_type)


def _check_label_count(examples: Examples, name: str, counts: Counter[str], multi_label: bool) -> None:
    of_task = _of_task(examples, name)
    if not counts:
        raise InputError(
            f"No row, from {examples.where(0)} on, has a label{of_task}. Fill in the labels, or check --label-column."
        )
    first = next(iter(counts))
    if len(counts) == 1 and not multi_label:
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


def near_twins(names: Iterable[str]) -> list[list[str]]:
    """Sets of names that differ only in case, character width or a final period."""
    spellings: dict[str, list[str]] = {}
    for name in names:
        spellings.setdefault(unicodedata.normalize("NFKC", name).casefold().rstrip("."), []).append(name)
    return [twins for twins in spellings.values() if len(twins) > 1]


def _report_near_twins(examples: Examples, name: str, counts: Counter[str]) -> None:
    clashes = near_twins(label for label, _ in counts.most_common())
    for labels in clashes[:5]:
        logger.warning(
            "The labels %s%s differ only in %s and are kept apart (see %s). Spell them alike if they are one label.",
            quoted(labels),
            _of_task(examples, name),
            "case" if len({label.casefold() for label in labels}) == 1 else "how they are typed",
            _first_place(examples, name, labels[-1]),
        )
    if clashes[5:]:
        logger.warning("%d more sets of labels differ only in case or in how they are typed.", len(clashes[5:]))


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
