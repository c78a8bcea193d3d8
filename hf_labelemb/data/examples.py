"""Labelled rows, the one form that files and Python inputs are both turned into."""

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
