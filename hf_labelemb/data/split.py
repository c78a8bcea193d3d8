"""Holding out validation rows."""

from collections.abc import Iterable
from itertools import chain

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from hf_labelemb.data.examples import Examples, Target


def hold_out(examples: Examples, rows: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Split into training and about `rows` validation rows, each in ascending order.

    Rows that share a text or a group form a unit, which moves whole. Units are stratified by their rarest label.
    Every label keeps a unit for training, so the validation rows can be fewer than asked for, or none.
    """
    if rows <= 0 or not examples.texts or not examples.targets:
        return np.arange(len(examples.texts)), np.arange(0)
    unit_of_row, sizes, queue = _movable_units(examples, 2 * rows, seed)
    held = np.zeros(len(sizes), dtype=bool)
    held[queue[np.cumsum(sizes[queue]) - sizes[queue] / 2 <= rows]] = True
    return np.flatnonzero(~held[unit_of_row]), np.flatnonzero(held[unit_of_row])


def folds(examples: Examples, count: int, seed: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """Up to `count` splits as `hold_out` makes them, in which no row is held out twice.

    A label that has one unit is always trained on.
    """
    unit_of_row, sizes, queue = _movable_units(examples, len(examples.texts) // 2, seed, keeps_one=False)
    fold_of_unit = np.full(len(sizes), -1)
    fold_of_unit[queue] = (np.cumsum(sizes[queue]) - sizes[queue]) * count // max(sizes[queue].sum(), 1)
    fold_of_row = fold_of_unit[unit_of_row]
    return [
        (np.flatnonzero(fold_of_row != fold), np.flatnonzero(fold_of_row == fold))
        for fold in np.unique(fold_of_unit[queue])
    ]


def _movable_units(
    examples: Examples, most_rows: int, seed: int, keeps_one: bool = True
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each row's unit, each unit's size, and the units that may be held out, in a stratified random order."""
    random = np.random.default_rng(seed)
    unit_of_row = _units(examples)
    unit_of_row = random.permutation(unit_of_row.max() + 1)[unit_of_row]  # from here on, unit order is random order
    sizes = np.bincount(unit_of_row)
    pair_rows, pair_labels = _row_label_pairs(examples)
    pair_units = unit_of_row[pair_rows]

    counts = np.bincount(pair_labels)
    rarity = np.argsort(np.argsort(counts, kind="stable"))
    unlabelled = len(counts)
    strata = np.full(len(sizes), unlabelled)
    np.minimum.at(strata, pair_units, rarity[pair_labels])

    # Each label's largest unit stays, as do units that would overshoot by far and those with nothing to score.
    largest = np.full(len(counts), -1)
    np.maximum.at(largest, pair_labels, sizes[pair_units] * len(sizes) + pair_units)
    movable = (strata != unlabelled) & (sizes <= most_rows)
    stays = largest >= 0
    if not keeps_one:
        stays &= largest // len(sizes) >= counts
    movable[largest[stays] % len(sizes)] = False

    queue = _evenly_mixed(strata, sizes, random)
    return unit_of_row, sizes, queue[movable[queue]]


def _units(examples: Examples) -> np.ndarray:
    rows = np.arange(len(examples.texts))
    links = [_first_alike(map(str.lower, map(str.strip, examples.texts)))]
    if examples.groups is not None:
        links.append(np.where(list(map(bool, examples.groups)), _first_alike(examples.groups), rows))
    ends = (np.tile(rows, len(links)), np.concatenate(links))
    graph = coo_array((np.ones(len(ends[0]), dtype=bool), ends), shape=(len(rows), len(rows)))
    return connected_components(graph, directed=False)[1]


def _first_alike(values: Iterable[str]) -> np.ndarray:
    """For each value, the position of its first occurrence. Comparing hashes avoids a copy of all the texts."""
    _, first, inverse = np.unique(np.fromiter(map(hash, values), np.int64), return_index=True, return_inverse=True)
    return first[inverse]


def _row_label_pairs(examples: Examples) -> tuple[np.ndarray, np.ndarray]:
    """The row and label number of every label given, with labels numbered across tasks."""
    rows, labels, label_count = [], [], 0
    for targets in examples.targets.values():
        own_rows = np.flatnonzero([target is not None for target in targets])
        names: list[Target] = [target for target in targets if target is not None]
        if list in set(map(type, names)):
            lists = [[name] if isinstance(name, str) else name or [""] for name in names]  # "no tags" is a stratum too
            own_rows = np.repeat(own_rows, list(map(len, lists)))
            names = list(chain.from_iterable(lists))
        numbers = {name: number for number, name in enumerate(dict.fromkeys(names), label_count)}
        rows.append(own_rows)
        labels.append(np.fromiter(map(numbers.__getitem__, names), np.int64))
        label_count += len(numbers)
    return np.concatenate(rows), np.concatenate(labels)


def _evenly_mixed(strata: np.ndarray, sizes: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """An order of the units in which every beginning holds each stratum in proportion."""
    order = np.argsort(strata, kind="stable")
    strata, sizes = strata[order], sizes[order]
    totals = np.bincount(strata, weights=sizes)
    rows_before = np.cumsum(sizes) - sizes - (np.cumsum(totals) - totals)[strata]
    offsets = random.random(len(totals))[strata]
    return order[np.argsort((rows_before + offsets * sizes) / totals[strata], kind="stable")]
