"""From scores to answers. Every interface decides here, so all of them agree."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .hierarchy import surest_nodes
from .label_set import Task

DEFAULT_THRESHOLD = 0.5
UNFITTED_ABSTAIN_THRESHOLD = 0.1  # for labels that have no validation rows


@dataclass(frozen=True)
class Decision:
    """The rules of one task, and in `source` the rows that they were fitted on. Each dict is by label name."""

    temperature: float = 1.0
    offsets: dict[str, float] = field(default_factory=dict)  # added to the logits, after the temperature
    positive_label: str | None = None  # the label that matters most; evaluation reports on it
    # The probability from which a tag applies, or from which `positive_label` is the answer.
    thresholds: dict[str, float] = field(default_factory=dict)
    min_tags: int = 0
    abstains_without_tags: bool = False  # as taggers saved in format 1 do
    min_fit: float = -2.0  # the abstain threshold on `in_scope_score`, under the name it is saved by
    own_min_fits: dict[str, float] = field(default_factory=dict)  # for labels added after training
    window_penalty: float = 0.0  # see `in_scope_score`
    min_score: float = 0.0  # abstain below this probability
    own_min_scores: dict[str, float] = field(default_factory=dict)  # for labels that need a higher one
    parent_fallback: float = 0.0  # answer with the parent below this probability
    source: str = "defaults"

    def threshold_of(self, tag: str) -> float:
        return self.thresholds.get(tag, DEFAULT_THRESHOLD)

    @cached_property
    def _columns(self) -> dict[str, tuple[Task, np.ndarray]]:
        return {}

    def column(self, rule: str, default: float, task: Task) -> np.ndarray:
        """The dict named `rule` as a value for each of the task's labels, [K]."""
        if self._columns.get(rule, (None,))[0] is not task:
            by_label = getattr(self, rule)
            self._columns[rule] = task, np.array([by_label.get(name, default) for name in task.names], np.float32)
        return self._columns[rule][1]

    def for_labels(self, new_names: Mapping[str, str]) -> "Decision":
        """The rules of only these labels, each under its new name."""
        by_label: dict[str, Any] = {
            rule: {new_names[name]: value for name, value in getattr(self, rule).items() if name in new_names}
            for rule in ("offsets", "thresholds", "own_min_fits", "own_min_scores")
        }
        return replace(self, positive_label=new_names.get(self.positive_label or ""), **by_label)

    def calibrated(self, logits: Tensor, task: Task) -> Tensor:
        logits = logits / self.temperature
        return logits + _beside(logits, self.column("offsets", 0.0, task)) if self.offsets else logits

    def tags(self, probabilities: Tensor, task: Task) -> Tensor:
        """Which tags apply, [B, K]."""
        margins = probabilities - _beside(probabilities, self.column("thresholds", DEFAULT_THRESHOLD, task))
        chosen = margins >= 0
        return chosen.scatter(1, margins.topk(min(self.min_tags, len(task.names))).indices, True)

    def labels(self, probabilities: Tensor, task: Task) -> Tensor:
        """Each text's label, [B]: the likeliest, unless the positive label has a threshold of its own."""
        if self.positive_label not in self.thresholds:
            return probabilities.argmax(1)
        positive = task.positions[self.positive_label]
        is_positive = torch.arange(len(task.labels), device=probabilities.device) == positive
        others = probabilities.masked_fill(is_positive, -1).argmax(1)
        return others.masked_fill(probabilities[:, positive] >= self.thresholds[self.positive_label], positive)


def _beside(tensor: Tensor, values: np.ndarray) -> Tensor:
    return torch.from_numpy(values).to(tensor.device)


@dataclass(frozen=True)
class Readings:
    """All that decisions need to know of B texts."""

    logits: Tensor  # [B, K]
    likeness: Tensor  # [B]; the cosine between the text and the label with the highest logit
    windows: Tensor  # [B]; how many windows the text was read in
    unreadable: Tensor  # [B]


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


@dataclass(frozen=True)
class BatchPredictions:
    """The answers for a batch, as tensors."""

    task: Task
    probabilities: Tensor  # [B, K]
    tags: Tensor | None  # [B, K], for a multi-label task
    abstained: Tensor  # [B]
    labels: Tensor | None = None  # [B]; each text's label, if it may be another than the likeliest
    fallback: tuple[Tensor, Tensor] | None = None  # `best`, where a parent may stand in for a label

    @cached_property
    def top(self) -> tuple[Tensor, Tensor]:
        """The probability and the position of each text's label, [B] each."""
        labels = self.probabilities.argmax(1) if self.labels is None else self.labels
        return self.probabilities.gather(1, labels[:, None])[:, 0], labels

    @cached_property
    def best(self) -> tuple[Tensor, Tensor]:
        """The probability of each text's answer, and the answer's place in `task.nodes`, [B] each."""
        return self.fallback or self.top

    @cached_property
    def _values(self) -> list[Any]:
        return self.task.values + self.task.nodes[len(self.task.labels) :]

    def paths(self) -> list[list[str]]:
        """From the top of the taxonomy down to each text's answer."""
        return [self.task.path(self.task.nodes[node]) for node in self.best[1].tolist()]

    def predictions(self) -> list[Any]:
        """A label, or a list of tags with the best first, for each text."""
        values = self._values
        if self.tags is None:
            return [values[position] for position in self.best[1].tolist()]
        rows, positions = self.tags.nonzero(as_tuple=True)
        order = self.probabilities[rows, positions].argsort(descending=True, stable=True)
        chosen: list[list[Any]] = [[] for _ in range(len(self.tags))]
        for row, position in zip(rows[order].tolist(), positions[order].tolist(), strict=True):
            chosen[row].append(values[position])
        return chosen

    def answers(self) -> list[Answer]:
        scores, best = (column.tolist() for column in self.best)
        columns = zip(best, self.predictions(), scores, self.abstained.tolist(), strict=True)
        answers = [
            Answer(self._values[position], chosen if self.task.multi_label else [chosen], score, abstained)
            for position, chosen, score, abstained in columns
        ]
        if not self.task.parents:
            return answers
        return [PathAnswer(**vars(answer), path=path) for answer, path in zip(answers, self.paths(), strict=True)]


def probabilities_of(logits: Tensor, task: Task) -> Tensor:
    return logits.float().sigmoid() if task.multi_label else logits.float().softmax(-1)


def in_scope_score(readings: Readings, probabilities: Tensor, window_penalty: float) -> Tensor:
    """How well each text fits its likeliest label, [B].

    The best of many windows fits better than one window does by chance alone, by about √(log windows).
    """
    by_chance = window_penalty * readings.windows.float().log().sqrt()
    return readings.likeness + 0.1 * probabilities.amax(1).log() - by_chance


def decide(task: Task, decision: Decision, readings: Readings) -> BatchPredictions:
    """Apply thresholds and abstention to `readings`, whose logits are calibrated."""
    probabilities, unreadable = probabilities_of(readings.logits, task), readings.unreadable
    if task.multi_label:
        tags = decision.tags(probabilities, task) & ~unreadable[:, None]
        return BatchPredictions(
            task, probabilities, tags, ~tags.any(1) if decision.abstains_without_tags else unreadable
        )
    labels = decision.labels(probabilities, task)
    falls_back = decision.parent_fallback and task.parents
    fallback = surest_nodes(probabilities, labels, task, decision.parent_fallback) if falls_back else None
    scores = fallback[0] if fallback else probabilities.gather(1, labels[:, None])[:, 0]
    min_scores = _beside(scores, decision.column("own_min_scores", decision.min_score, task))
    min_fits = _beside(scores, decision.column("own_min_fits", decision.min_fit, task))
    unlike = in_scope_score(readings, probabilities, decision.window_penalty) < min_fits[labels]
    return BatchPredictions(
        task, probabilities, None, (scores < min_scores[labels]) | unlike | unreadable, labels, fallback
    )
