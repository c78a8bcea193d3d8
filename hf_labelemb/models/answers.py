"""The records that every interface answers with, and the one place that shapes them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from .label_set import Task


@dataclass(frozen=True)
class Answer:
    """The answer for one text.

    `label` is the best label and `score` its probability, also when the model has `abstained`. `labels` holds the
    tags that apply, best first, or for a single-label task just `label`. A text with no tags has no `labels`,
    which is an answer: a tagger abstains only on a text that it cannot read.
    """

    label: Any
    labels: list[Any]
    score: float
    abstained: bool


@dataclass(frozen=True)
class PathAnswer(Answer):
    """The answer of a task with parents. `path` leads from the top down to `label`, which may be a parent."""

    path: list[str]


def record(task: Task, node: int, score: float, abstained: bool, tags: list[Any] | None = None) -> Answer:
    """The answer that names `task.nodes[node]`."""
    label = task.node_values[node]
    labels = [label] if tags is None else tags
    if task.parents:
        return PathAnswer(label, labels, score, abstained, task.path(task.nodes[node]))
    return Answer(label, labels, score, abstained)


def hub_entry(label: Any, score: float, abstained: bool) -> dict[str, Any]:
    """One label in the Hub's text-classification reply."""
    return {"label": str(label), "score": score, "abstained": abstained}


@dataclass
class Answers:
    """The answers for B texts, as arrays."""

    task: Task
    probabilities: np.ndarray  # [B, K]
    tags: np.ndarray | None  # [B, K], for a multi-label task
    labels: np.ndarray  # [B]; the position of each text's label
    nodes: np.ndarray  # [B]; the answer's place in `task.nodes`: that label, or a parent that stands in for it
    scores: np.ndarray  # [B]; the probability of that node
    abstained: np.ndarray  # [B]

    def part(self, first: int, stop: int) -> "Answers":
        """Those of texts `first` to `stop`."""
        task, *columns = vars(self).values()
        parts: list[Any] = [None if column is None else column[first:stop] for column in columns]
        return Answers(task, *parts)

    def paths(self) -> list[list[str]]:
        """From the top of the taxonomy down to each text's answer."""
        return [self.task.path(self.task.nodes[node]) for node in self.nodes.tolist()]

    def predictions(self) -> list[Any]:
        """A label, or a list of tags with the best first, for each text."""
        values = self.task.node_values
        if self.tags is None:
            return [values[node] for node in self.nodes.tolist()]
        rows, positions = self.tags.nonzero()
        order = (-self.probabilities[rows, positions]).argsort(kind="stable")
        chosen: list[list[Any]] = [[] for _ in range(len(self.tags))]
        for row, position in zip(rows[order].tolist(), positions[order].tolist(), strict=True):
            chosen[row].append(values[position])
        return chosen

    def records(self) -> list[Answer]:
        """What `classify` returns."""
        columns = [self.nodes.tolist(), self.scores.tolist(), self.abstained.tolist()]
        if self.tags is not None:
            columns.append(self.predictions())
        return [record(self.task, *row) for row in zip(*columns, strict=True)]

    def top(self, count: int | None = None) -> tuple[np.ndarray, np.ndarray]:
        """The positions and the probabilities of the `count` likeliest labels, or of all, [B, count] each."""
        positions = (-self.probabilities).argsort(1, kind="stable")[:, :count]
        return positions, np.take_along_axis(self.probabilities, positions, 1)

    def ranked(self, count: int | None = None) -> list[dict[Any, float]]:
        """For each text, the probabilities of its `count` likeliest labels, or of all, with the best first."""
        rows = zip(*(part.tolist() for part in self.top(count)), strict=True)
        return [dict(zip(map(self.task.values.__getitem__, row), scores, strict=True)) for row, scores in rows]

    def replies(self, top_k: int | None = 0) -> list[list[dict[str, Any]]]:
        """For each text, the entries of the Hub's text-classification reply, with the best first.

        Args:
            top_k: how many labels to list, or None for all. With 0, the label or tags that the model has decided on.
        """
        if top_k != 0:
            listed: list[Any] = [scores.items() for scores in self.ranked(top_k)]
        elif self.tags is None:
            listed = [[pair] for pair in zip(self.predictions(), self.scores.tolist(), strict=True)]
        else:
            listed = [
                [(tag, float(row[self.task.positions[str(tag)]])) for tag in tags]
                for tags, row in zip(self.predictions(), self.probabilities, strict=True)
            ]
        return [
            [hub_entry(label, score, abstained) for label, score in pairs]
            for pairs, abstained in zip(listed, self.abstained.tolist(), strict=True)
        ]
