"""Giving labels their parents: from a labels file, from each row's parent columns, or from names written as paths."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby, pairwise

from hf_labelemb.data.examples import Examples, Target, names_of
from hf_labelemb.data.targets import known_task
from hf_labelemb.data.texts import label_name
from hf_labelemb.models.errors import InputError
from hf_labelemb.models.label_set import Label, LabelSet, Task

_JOINT = " > "
Steps = tuple[str, ...]  # from the top of a taxonomy down


def written_path(path: Sequence[str]) -> str:
    """A path for one cell. A name that already spells out its parent takes that parent's place."""
    spelled = [re.match(rf"{re.escape(step)}\s*[^\w\s'-]", child) for step, child in pairwise(path)]
    return _JOINT.join(step for step, inside in zip(path, [*spelled, None], strict=True) if not inside)


def with_row_parents(examples: Examples, above: Sequence[Sequence[str]], label_set: LabelSet | None = None) -> Examples:
    """Take in each row's parents, outermost first. A name found under several parents becomes `parent > name`."""
    targets, parents = dict(examples.targets), {}
    for name, column in examples.targets.items():
        rows = [
            [(*filter(None, steps), label) for label in names_of(target)]
            for steps, target in zip(above, column, strict=True)
        ]
        leaves, parents[name] = _name_nodes({path for row in rows for path in row}, known_task(label_set, name))
        targets[name] = [
            _like(target, [leaves[path] for path in row]) for target, row in zip(column, rows, strict=True)
        ]
    renamed = {name for name in targets if targets[name] != examples.targets[name]}
    value_types = {name: kind for name, kind in examples.value_types.items() if name not in renamed}
    return replace(examples, targets=targets, value_types=value_types, parents=parents)


def _like(target: Target, names: list[str]) -> Target:
    return names[0] if isinstance(target, str) else None if target is None else names


def _name_nodes(paths: set[Steps], known: Task | None) -> tuple[dict[Steps, str], dict[str, str]]:
    """The label that each path ends in, and the parent of each node."""
    merged = {path: tuple(step for step, _ in groupby(path)) for path in paths}  # `other` under `other` is `other`
    prefixes = sorted({path[:depth] for path in merged.values() for depth in range(1, len(path) + 1)}, key=len)
    # A blank parent cell says nothing about a name's place, but a name given as its own parent is at the top.
    homes: dict[str, set[Steps]] = defaultdict(set)
    for path in [*(one for one in prefixes if len(one) > 1), *(merged[one] for one in paths if len(one) > 1)]:
        homes[path[-1]].add(path[:-1])
    names: dict[Steps, str] = {}
    parents, nodes = {}, set(known.nodes if known else ())
    for path in prefixes:
        step, whole, parent = path[-1], _JOINT.join(path), names.get(path[:-1])
        if known and step in nodes and whole not in nodes:
            is_plain = known.parents.get(step, parent) == parent
        else:
            is_plain = whole not in nodes and len(homes[step]) <= 1
        names[path] = step if is_plain else whole
        if parent:
            parents[names[path]] = parent
    return {path: names[steps] for path, steps in merged.items()}, parents


def _path_parents(names: list[str], separator: str) -> dict[str, str]:
    """`a > b > c` lies under `a > b`, which lies under `a`. Spaces around the separator make no difference."""
    paths = {name: tuple(map(label_name, name.split(separator))) for name in names}
    spellings: dict[Steps, str] = {}
    for name, path in paths.items():
        if not all(path):
            raise InputError(f"The label {name!r} has an empty step. Fill it in, or choose another path separator.")
        if spellings.setdefault(path, name) != name:
            raise InputError(f"The labels {spellings[path]!r} and {name!r} are the same path. Spell them alike.")
    parents = {}
    for name, path in paths.items():
        for depth in range(len(path) - 1, 0, -1):
            parents[name] = spellings.setdefault(path[:depth], label_name(name.rpartition(separator)[0]))
            name = parents[name]
    return parents


def with_parents(
    label_set: LabelSet,
    examples: Examples,
    described: Sequence[tuple[str | None, Label]] = (),
    separator: str | None = None,
) -> LabelSet:
    """The label set with the parents that any source gives, and the inner nodes that those imply."""
    for task in label_set.tasks:
        listed = {label.name: label for owner, label in described if owner in (None, task.name)}
        parents: dict[str, str] = {}
        for source in (
            _path_parents(task.names, separator) if separator else {},
            examples.parents.get(task.name, {}),
            {name: label.parent for name, label in listed.items() if label.parent},
        ):
            for child, parent in source.items():
                if parents.setdefault(child, parent) != parent:
                    raise InputError(
                        f"{child!r} is given two parents, {parents[child]!r} and {parent!r}. Keep one of them."
                    )
        if parents := task.parents | parents:
            known = {node.name: node for node in task.inner} | listed
            inner = [known.get(name, Label(name)) for name in {*parents, *parents.values()} - task.positions.keys()]
            labels, nodes = (
                tuple(replace(node, parent=parents.get(node.name)) for node in group) for group in (task.labels, inner)
            )
            label_set = label_set.with_task(replace(task, labels=labels, inner=nodes).pruned())
    return label_set
