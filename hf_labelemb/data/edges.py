"""Child-parent edges: reading them, closing them transitively, and drawing false pairs."""

from collections import defaultdict
from dataclasses import dataclass, replace
from graphlib import CycleError, TopologicalSorter
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from hf_labelemb.data.columns import Columns, texts_of
from hf_labelemb.data.pairs import filled_texts, truth_of
from hf_labelemb.data.tables import NO_OPTIONS, ReadOptions, read_table
from hf_labelemb.data.texts import label_name
from hf_labelemb.models.errors import InputError

MAX_CLOSED_PAIRS = 20_000_000
_REDRAWS = 4
_SHOWN_STEPS = 12


@dataclass(frozen=True)
class Edges:
    """`pairs` [P, 2] holds a child's and a parent's position in `terms`. Without `labels` [P], all are true."""

    terms: list[str]
    pairs: np.ndarray
    labels: np.ndarray | None = None
    source: str = "The edges"

    @classmethod
    def of(cls, children: list[str], parents: list[str], labels: Any = None, source: str = "The edges") -> "Edges":
        positions = {term: position for position, term in enumerate(dict.fromkeys([*children, *parents]))}
        pairs = np.array([[positions[term] for term in column] for column in (children, parents)], dtype=np.int64).T
        return cls(list(positions), pairs, None if labels is None else np.asarray(labels, dtype=bool), source)

    @property
    def true_pairs(self) -> np.ndarray:
        return self.pairs if self.labels is None else self.pairs[self.labels]

    def over(self, terms: list[str]) -> "Edges":
        """The same edges, with terms that begin with `terms`."""
        positions = {term: position for position, term in enumerate(dict.fromkeys([*terms, *self.terms]))}
        moved = np.array([positions[term] for term in self.terms])
        return replace(self, terms=list(positions), pairs=moved[self.pairs])

    def closure(self) -> np.ndarray:
        """Each term with each of its ancestors, [C, 2], sorted."""
        parents: dict[int, list[int]] = defaultdict(list)
        for child, parent in zip(*self.true_pairs.T.tolist(), strict=True):
            parents[child].append(parent)
        try:
            downward = list(TopologicalSorter(parents).static_order())
        except CycleError as error:
            steps = [repr(self.terms[term]) for term in reversed(error.args[1])]
            shown = steps if len(steps) <= _SHOWN_STEPS else [*steps[: _SHOWN_STEPS - 1], "...", steps[-1]]
            raise InputError(
                f"{self.source}: the edges form a cycle, {' is a '.join(shown)}. "
                "A term cannot be its own ancestor; remove or reverse one of these edges."
            ) from None
        ancestors: list[list[int]] = [[] for _ in self.terms]
        total = 0
        for term in downward:
            ancestors[term] = sorted(set(parents[term]).union(*(ancestors[parent] for parent in parents[term])))
            if (total := total + len(ancestors[term])) > MAX_CLOSED_PAIRS:
                raise InputError(
                    f"{self.source}: the edges imply more than {MAX_CLOSED_PAIRS:,} pairs, which is the limit. "
                    "Check that `parent` holds each term's parent, or train on a part of the taxonomy."
                )
        children = np.repeat(np.arange(len(ancestors)), [len(above) for above in ancestors])
        return np.stack([children, np.fromiter(chain.from_iterable(ancestors), np.int64, total)], axis=1)


class PairSet:
    """Looks many pairs up at once. A term with itself always counts as present."""

    def __init__(self, pairs: np.ndarray) -> None:
        self._keys = np.sort(np.append(self._keys_of(pairs), np.iinfo(np.int64).max))

    @staticmethod
    def _keys_of(pairs: np.ndarray) -> np.ndarray:
        return pairs[:, 0] << 32 | pairs[:, 1]

    def holds(self, pairs: np.ndarray) -> np.ndarray:
        keys = self._keys_of(pairs)
        return (self._keys[np.searchsorted(self._keys, keys)] == keys) | (pairs[:, 0] == pairs[:, 1])


def corrupt(
    pairs: np.ndarray, term_count: int, random: np.random.Generator, true: PairSet | None, child_share: float = 0.5
) -> np.ndarray:
    """Each pair with one end replaced at random. A result in `true` is drawn again a few times, and then dropped."""
    found = []
    for _ in range(1 if true is None else 1 + _REDRAWS):
        drawn, ends = pairs.copy(), (random.random(len(pairs)) >= child_share).astype(int)
        drawn[np.arange(len(pairs)), ends] = random.integers(term_count, size=len(pairs))
        again = np.zeros(len(pairs), dtype=bool) if true is None else true.holds(drawn)
        found.append(drawn[~again])
        pairs = pairs[again]
    return np.concatenate(found)


def with_negatives(edges: Edges, random: np.random.Generator, true: PairSet | None) -> Edges:
    """Labelled edges as they are; otherwise with a corrupted pair for each."""
    if edges.labels is not None:
        return edges
    pairs = np.concatenate([edges.pairs, corrupt(edges.pairs, len(edges.terms), random, true)])
    return replace(edges, pairs=pairs, labels=np.arange(len(pairs)) < len(edges.pairs))


def read_edges(source: str | Path, options: ReadOptions = NO_OPTIONS) -> Edges:
    """Read a table of `child`, `parent` and perhaps `label`. A row with no parent, as a root has, is passed over."""
    table = read_table(source, options, ("child", "parent"))
    remedy = "Edges need the columns `child` and `parent`."
    parents = list(map(label_name, texts_of(table, Columns([table.require("parent", remedy)]))))
    table.require("child", remedy)
    truth = truth_of(table, "hypernym") if table.find("label") else [True] * len(table)
    rows = [row for row, parent in enumerate(parents) if parent and truth[row] is not None]
    if not rows:
        raise InputError(f"{table.source} has no edges. It needs a row for each child with its parent.")
    children = list(map(label_name, filled_texts(table, "child", rows)))
    labels = None if all(truth[row] for row in rows) else [truth[row] for row in rows]
    return Edges.of(children, [parents[row] for row in rows], labels, table.source)


def read_term_texts(source: str | Path, term_column: str, text_columns: list[str]) -> dict[str, str]:
    """What a text encoder reads for each term, such as its lemmas and gloss."""
    table = read_table(source, expected=[term_column, *text_columns])
    terms = texts_of(table, Columns([table.require(term_column, "Name the column of terms with --term-column.")]))
    table.require(text_columns[0], "Name each column that describes a term with --text-column.")
    return dict(zip(map(label_name, terms), texts_of(table, Columns(text_columns)), strict=True))
