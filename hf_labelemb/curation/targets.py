"""The labels of one task, in the forms that curation works with."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from hf_labelemb.data.examples import Examples, Target
from hf_labelemb.models.errors import InputError, quoted


def only_targets(examples: Examples) -> list[Target]:
    """The targets of the one task that the rows are labelled for."""
    if len(examples.targets) != 1:
        raise InputError(f"These rows have the tasks {quoted(examples.targets)}. Give one column of labels at a time.")
    return next(iter(examples.targets.values()))


def as_list(target: Any) -> list[str]:
    """The names in a label, a list of tags, or None."""
    return target if isinstance(target, list) else [] if target is None else [target]


def names_in(targets: Iterable[Target]) -> list[str]:
    """Every label or tag, in the order in which they first appear."""
    return list(dict.fromkeys(name for target in targets for name in as_list(target)))


def has_tags(targets: Iterable[Target]) -> bool:
    return any(isinstance(target, list) for target in targets)


def flags_of(targets: Sequence[Target], names: Sequence[str]) -> np.ndarray:
    """1 where a row has a label and else 0, [targets, names]."""
    positions = {name: position for position, name in enumerate(names)}
    flags = np.zeros((len(targets), len(names)), np.float32)
    for row, target in enumerate(targets):
        flags[row, [positions[name] for name in as_list(target)]] = 1
    return flags
