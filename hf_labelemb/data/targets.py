"""What files and Python inputs share on their way to becoming `Examples`."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from hf_labelemb.data.examples import Examples, Target, names_of
from hf_labelemb.data.limits import MAX_TASKS
from hf_labelemb.models.errors import InputError, quoted
from hf_labelemb.models.label_set import DEFAULT_TASK, LabelSet, Task


def lone_task_name(label_set: LabelSet | None) -> str:
    return label_set.tasks[0].name if label_set and len(label_set.tasks) == 1 else DEFAULT_TASK


def known_task(label_set: LabelSet | None, name: str) -> Task | None:
    return label_set.tasks[label_set.task_id(name)] if label_set and name in label_set.task_names else None


def rows_by_task(names: Sequence[str], labels: Sequence[object], where: Callable[[int], str]) -> dict[str, list[int]]:
    rows: dict[str, list[int]] = {}
    for row, name in enumerate(names):
        if name:
            rows.setdefault(name, []).append(row)
        elif labels[row] not in (None, "", []):
            raise InputError(f"{where(row)} has the label {labels[row]!r} but no task. Fill in its task.")
    if len(rows) > MAX_TASKS:
        raise InputError(
            f"The task column has {len(rows):,} different values ({quoted(rows, limit=3)}); "
            f"the limit is {MAX_TASKS:,} tasks. Check that it is the right column."
        )
    return rows


def conform(examples: Examples, label_set: LabelSet) -> Examples:
    """Give each target the shape and spelling of the model's task. Unknown names are left for `with_unseen_labels`."""
    targets, value_types = dict(examples.targets), dict(examples.value_types)
    for task in label_set.tasks:
        if task.name in targets:
            targets[task.name] = [
                _conformed(target, task, examples.where, row) for row, target in enumerate(targets[task.name])
            ]
            value_types[task.name] = task.value_type
    return replace(examples, targets=targets, value_types=value_types)


def _conformed(target: Target, task: Task, where: Callable[[int], str], row: int) -> Target:
    if target is None:
        return None
    names = [_spelled(name, task) for name in names_of(target)]
    if task.multi_label:
        return names
    if len(names) > 1:
        raise InputError(f"{where(row)} has the labels {quoted(names)}, but task {task.name!r} takes one. Keep one.")
    return names[0] if names else None


def _spelled(name: str, task: Task) -> str:
    """For a model fitted on numbers or bools, `1`, `1.0` and `true` are the same value."""
    if task.value_type == "str" or name in task.positions:
        return name
    try:
        value = {"true": 1.0, "false": 0.0}[name.lower()] if name.isalpha() else float(name)
        return task.names[task.values.index(value)]
    except (KeyError, ValueError):
        return name
