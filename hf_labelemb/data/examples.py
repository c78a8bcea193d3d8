"""Labelled rows, the one form that files and Python inputs are both turned into."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

from hf_labelemb.models.label_set import ValueType

# A label's name, a list of tag names, or None where the row is not labelled for the task.
Target = str | list[str] | None


@dataclass
class Examples:
    texts: list[str]
    targets: dict[str, list[Target]]  # by task name; each list is as long as `texts`
    groups: list[str] | None = None
    value_types: dict[str, ValueType] = field(default_factory=dict)  # by task name; "str" where absent
    where: Callable[[int], str] = "row {}".format  # names a row in a message: "tickets.csv, row 17"
    parents: dict[str, dict[str, str]] = field(default_factory=dict)  # by task name, the parent of each node
    weights: list[float] | None = None  # how much each row counts in training


def names_of(target: Target) -> list[str]:
    return [target] if isinstance(target, str) else target or []


def label_counts(targets: list[Target]) -> Counter[str]:
    if list in set(map(type, targets)):
        return Counter(name for target in targets for name in names_of(target))
    return Counter(filter(None, targets))  # type: ignore[arg-type]
