"""From scores to answers. Every interface decides here, so all of them agree."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from .hierarchy import surest_nodes
from .label_set import Task

DEFAULT_THRESHOLD = 0.5
UNFITTED_ABSTAIN_THRESHOLD = 0.1  # for labels that have no validation rows


@dataclass(frozen=True)
class Decision:
    """The rules of one task, and in `source` the rows that they were fitted on."""

    temperature: float = 1.0
    thresholds: dict[str, float] = field(default_factory=dict)  # by tag: the probability from which it applies
    min_tags: int = 0
    min_fit: float = -2.0  # the abstain threshold on `in_scope_score`, under the name it is saved by
    own_min_fits: dict[str, float] = field(default_factory=dict)  # by label, for those added after training
    min_score: float = 0.0  # abstain below this probability
    parent_fallback: float = 0.0  # answer with the parent below this probability
    source: str = "defaults"

    def threshold_of(self, tag: str) -> float:
        return self.thresholds.get(tag, DEFAULT_THRESHOLD)

    def abstain_threshold_of(self, best: Tensor, task: Task) -> Tensor:
        """The abstain threshold of each of the labels at the positions `best`."""
        limits = torch.full((len(task.labels),), self.min_fit)
        for name, limit in self.own_min_fits.items():
            limits[task.positions[name]] = limit
        return limits.to(best.device)[best]

    def for_labels(self, new_names: Mapping[str, str]) -> "Decision":
        """The rules of only these labels, each under its new name."""

        def kept(by_label: dict[str, float]) -> dict[str, float]:
            return {new_names[name]: value for name, value in by_label.items() if name in new_names}

        return replace(self, thresholds=kept(self.thresholds), own_min_fits=kept(self.own_min_fits))

    def tags(self, probabilities: Tensor, task: Task) -> Tensor:
        """Which tags apply, [B, K]."""
        margins = probabilities - probabilities.new_tensor([self.threshold_of(name) for name in task.names])
        chosen = margins >= 0
        return chosen.scatter(1, margins.topk(min(self.min_tags, len(task.names))).indices, True)


@dataclass(frozen=True)
class Answer:
    """The answer for one text.

    `label` is the best label and `score` its probability, also when the model has `abstained`. `labels` holds the
    tags that apply, best first, or for a single-label task just `label`. A tagger abstains when no tag applies.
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
    fallback: tuple[Tensor, Tensor] | None = None  # `best`, where a parent may stand in for a label

    @cached_property
    def best(self) -> tuple[Tensor, Tensor]:
        """The probability of each text's answer, and the answer's place in `task.nodes`, [B] each."""
        scores, nodes = self.fallback or self.probabilities.max(1)
        return scores, nodes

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


def in_scope_score(scores: Tensor, best: Tensor, embeddings: Tensor, anchors: Tensor) -> Tensor:
    """How well each text fits its `best` label, [B]: its cosine to that label's anchor, tempered by its score."""
    texts, own_anchors = embeddings.float(), F.normalize(anchors.float()).index_select(0, best)
    cosines = torch.einsum("bd,bd->b", texts, own_anchors) / texts.norm(dim=1).clamp(min=1e-12)
    return cosines + 0.1 * scores.log()


def decide(
    task: Task, decision: Decision, logits: Tensor, embeddings: Tensor, anchors: Tensor, unreadable: Tensor
) -> BatchPredictions:
    probabilities = probabilities_of(logits, task)
    if task.multi_label:
        tags = decision.tags(probabilities, task) & ~unreadable[:, None]
        return BatchPredictions(task, probabilities, tags, ~tags.any(1))
    falls_back = decision.parent_fallback and task.parents
    fallback = surest_nodes(probabilities, task, decision.parent_fallback) if falls_back else None
    scores, best = probabilities.max(1)
    unsure = (fallback[0] if fallback else scores) < decision.min_score
    unlike = in_scope_score(scores, best, embeddings, anchors) < decision.abstain_threshold_of(best, task)
    return BatchPredictions(task, probabilities, None, unsure | unlike | unreadable, fallback)
