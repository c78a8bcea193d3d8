"""What a model can answer: tasks, each with its own labels and problem type."""

import re
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

from .errors import InputError, quoted

DEFAULT_TASK = "label"
ValueType = Literal["str", "int", "float", "bool"]

_FROM_NAME: dict[str, Any] = {"str": str, "int": int, "float": float, "bool": lambda name: name == "True"}
_CAMEL_CASE_JOINT = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
_CODE = re.compile(r"(label|class|category|topic)?[\W_]*([a-z]{0,2}[\W_]*\d[\d\W_]*|[a-z])?", re.IGNORECASE)


def _refuse_repeats(kind: str, names: Iterable[str]) -> None:
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"Each {kind} needs a name of its own, but these repeat: {quoted(repeated)}.")


@dataclass(frozen=True)
class Label:
    name: str
    description: str = ""
    parent: str | None = None

    @property
    def meaning(self) -> str:
        """The label as words for an encoder to read; empty for a bare code such as `0` or `C01`."""
        name = "" if _CODE.fullmatch(self.name) else re.sub(r"[_/>|\-\s]+", " ", _CAMEL_CASE_JOINT.sub(" ", self.name))
        return ": ".join(part for part in (name.strip(), self.description) if part)


@dataclass(frozen=True)
class Task:
    """One question about a text. `value_type` is the Python type in which labels were given, and are returned."""

    name: str
    labels: tuple[Label, ...]
    multi_label: bool = False
    value_type: ValueType = "str"

    def __post_init__(self) -> None:
        _refuse_repeats(f"label of task {self.name!r}", self.names)
        if len(self.labels) < (1 if self.multi_label else 2):
            found = f"only {quoted(self.names)}" if self.labels else "none"
            raise InputError(f"Task {self.name!r} needs more labels to choose from; it has {found}.")

    @cached_property
    def names(self) -> list[str]:
        return [label.name for label in self.labels]

    @cached_property
    def values(self) -> list[Any]:
        return [_FROM_NAME[self.value_type](name) for name in self.names]

    @cached_property
    def positions(self) -> dict[str, int]:
        return {name: position for position, name in enumerate(self.names)}

    def position(self, label: object) -> int:
        if str(label) not in self.positions:
            raise InputError(f"Task {self.name!r} has no label {label!r}. Its labels are {quoted(self.names)}.")
        return self.positions[str(label)]

    def with_labels(self, labels: tuple[Label, ...]) -> "Task":
        """A copy with other labels, which are returned as text unless each is a value of the present type."""
        with suppress(ValueError):
            if all(str(_FROM_NAME[self.value_type](label.name)) == label.name for label in labels):
                return replace(self, labels=labels)
        return replace(self, labels=labels, value_type="str")


@dataclass(frozen=True)
class LabelSet:
    """All tasks of a model. Per-label tensors hold one row per label, task after task."""

    tasks: tuple[Task, ...]

    def __post_init__(self) -> None:
        _refuse_repeats("task", self.task_names)

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> "LabelSet":
        return cls(
            tuple(
                Task(**{**task, "labels": tuple(Label(**label) for label in task["labels"])})
                for task in stored["tasks"]
            )
        )

    @cached_property
    def task_names(self) -> list[str]:
        return [task.name for task in self.tasks]

    @cached_property
    def keys(self) -> list[tuple[str, str]]:
        """The task name and label name of each row."""
        return [(task.name, name) for task in self.tasks for name in task.names]

    def task_id(self, name: str) -> int:
        if name not in self.task_names:
            raise InputError(f"This model has no task {name!r}. Its tasks are {quoted(self.task_names)}.")
        return self.task_names.index(name)

    def rows(self, task_id: int) -> slice:
        start = sum(len(task.labels) for task in self.tasks[:task_id])
        return slice(start, start + len(self.tasks[task_id].labels))

    def with_task(self, task: Task) -> "LabelSet":
        """A copy in which `task` replaces its namesake, or comes last."""
        return LabelSet(tuple(({old.name: old for old in self.tasks} | {task.name: task}).values()))
