"""The unlabelled texts of a job, and the labels that a teacher will give them."""

import logging
import random
from collections.abc import Sequence
from dataclasses import dataclass, replace

from hf_labelemb.data.examples import Examples
from hf_labelemb.data.parents import with_parents
from hf_labelemb.models.errors import InputError, quoted
from hf_labelemb.models.label_set import DEFAULT_TASK, Label, LabelSet, Task
from hf_labelemb.runtime.predictor import Predictor
from hf_labelemb.training.label_edits import words_of
from hf_labelemb.training.settings import Settings

logger = logging.getLogger(__name__)

Described = Sequence[tuple[str | None, Label]]

_MOST_CELLS = 2**25  # texts x labels; the teacher holds several tables of this size


@dataclass(frozen=True)
class Unlabelled:
    """What a user gives for learning from unlabelled texts."""

    texts: list[str]
    teacher: Predictor | None = None  # a saved model; without one, the labels' words and rows teach
    multi_label: bool = False  # whether labels that come with no rows at all are tags


@dataclass(frozen=True)
class Pool:
    """Distinct texts, none of which is a labelled row. `label_set` also has the labels that no row has."""

    texts: list[str]
    label_set: LabelSet
    teacher: Predictor | None = None


def without_blank_rows(examples: Examples) -> tuple[Examples, list[str]]:
    """The rows that have a label, and the texts of the others, which belong in the pool unless they weigh nothing."""
    rows = range(len(examples.texts))
    is_labelled = [any(column[row] is not None for column in examples.targets.values()) for row in rows]
    kept = [row for row in rows if is_labelled[row]]
    labelled = replace(
        examples,
        texts=[examples.texts[row] for row in kept],
        targets={task: [column[row] for row in kept] for task, column in examples.targets.items() if kept},
        groups=examples.groups and [examples.groups[row] for row in kept],
        weights=examples.weights and [examples.weights[row] for row in kept],
        where=lambda row: examples.where(kept[row]),
    )
    weights = examples.weights or [1.0] * len(rows)
    return labelled, [examples.texts[row] for row in rows if weights[row] and not is_labelled[row]]


def distinct_texts(texts: Sequence[str], without: Sequence[str] = ()) -> list[str]:
    """The texts that are not blank, and repeat neither an earlier one nor one of `without`, whatever their case."""
    seen, kept = {hash(text.strip().lower()) for text in ("", *without)}, []  # hashes spare a copy of all the texts
    for text in texts:
        if (key := hash(text.strip().lower())) not in seen:
            seen.add(key)
            kept.append(text)
    return kept


def sampled(texts: list[str], label_set: LabelSet, settings: Settings) -> list[str]:
    """As many of the texts as a teacher can label."""
    limit = min(settings.pool_size, _MOST_CELLS // len(label_set.keys))
    if len(texts) <= limit:
        return texts
    remedy = "The setting pool_size raises that." if limit == settings.pool_size else "Fewer labels would allow more."
    logger.warning(f"The teacher labels a random {limit:,} of the {len(texts):,} distinct unlabelled texts. {remedy}")
    return random.Random(settings.seed).sample(texts, limit)


def labels_to_teach(
    of_rows: LabelSet | None, examples: Examples, described: Described, unlabelled: Unlabelled, settings: Settings
) -> LabelSet:
    """The labels of the rows, followed by those that only a description or the saved teacher gives."""
    known = unlabelled.teacher.model.config.label_set if unlabelled.teacher else None
    if of_rows is None and known and not described:
        return known
    if of_rows is None and not described:
        raise InputError(
            "Unlabelled texts need something to learn from: labelled rows, the labels' names (--labels FILE, or "
            "descriptions= in Python), or a teacher."
        )
    task_names = of_rows.task_names if of_rows else list(dict.fromkeys(task or DEFAULT_TASK for task, _ in described))
    left_out = {settings.out_of_scope_label, *(label.parent for _, label in described)}
    tasks = []
    for number, name in enumerate(task_names):
        task = of_rows.tasks[number] if of_rows else None
        taught = teachers_task(known, name, len(task_names)) if known else None
        owners = (name, None) if len(task_names) == 1 or task is None else (name,)
        offered = [*(taught.labels if taught and task else ()), *(one for owner, one in described if owner in owners)]
        present = left_out.union(task.nodes if task else ())
        new = tuple({label.name: label for label in offered if label.name not in present}.values())
        if task:
            tasks.append(task.with_labels(task.labels + new))
        else:
            tasks.append(Task(name, new, taught.multi_label if taught else unlabelled.multi_label))
        _check_teachable(tasks[-1], new, taught)
    return with_parents(LabelSet(tuple(tasks)), examples, described, settings.path_separator)


def teachers_task(known: LabelSet, name: str, task_count: int) -> Task:
    """The task of a saved teacher that teaches the task `name`: its namesake, or where each has one task, that one."""
    if name not in known.task_names and (task_count, len(known.tasks)) != (1, 1):
        raise InputError(f"The teacher has no task {name!r}. Its tasks are {quoted(known.task_names)}.")
    return known.tasks[known.task_id(name) if name in known.task_names else 0]


def _check_teachable(task: Task, without_rows: tuple[Label, ...], taught: Task | None) -> None:
    if taught is None:
        words = dict(zip(task.labels, words_of(task.labels), strict=True))
        if mute := [label.name for label in without_rows if not words[label]]:
            raise InputError(f"No row has the label {quoted(mute)}, and its name says nothing. Give a description.")
    elif taught.multi_label != task.multi_label:
        raise InputError(f"The teacher gives {'tags' if taught.multi_label else 'one label'}, and these rows do not.")
    elif unknown := [name for name in task.names if name not in taught.positions]:
        raise InputError(f"The teacher does not know the label {quoted(unknown)}. It knows {quoted(taught.names)}.")
