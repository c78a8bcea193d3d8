"""From scores to answers, on tensors: for the pipelines, ONNX files, evaluation and calibration."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from .answers import Answers
from .equations import abstains, label_fit
from .hierarchy import surest_nodes
from .label_set import Task
from .rules import DEFAULT_THRESHOLD, Decision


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

    @classmethod
    def of(cls, answers: Answers) -> "BatchPredictions":
        probabilities, abstained, labels, scores, nodes = map(
            torch.from_numpy, (answers.probabilities, answers.abstained, answers.labels, answers.scores, answers.nodes)
        )
        tags = None if answers.tags is None else torch.from_numpy(answers.tags)
        return cls(answers.task, probabilities, tags, abstained, labels, (scores, nodes))

    def as_arrays(self) -> Answers:
        """The form that shapes them into records."""
        tags = None if self.tags is None else self.tags.numpy(force=True)
        columns = (column.numpy(force=True) for column in (self.top[1], self.best[1], self.best[0], self.abstained))
        return Answers(self.task, self.probabilities.numpy(force=True), tags, *columns)


def probabilities_of(logits: Tensor, task: Task) -> Tensor:
    return logits.float().sigmoid() if task.multi_label else logits.float().softmax(-1)


def in_scope_score(readings: Readings, probabilities: Tensor, window_penalty: float) -> Tensor:
    """How well each text fits its likeliest label, [B]."""
    return label_fit(readings.likeness, probabilities.amax(1), readings.windows, window_penalty)


def _tags(task: Task, decision: Decision, probabilities: Tensor) -> Tensor:
    """Which tags apply, [B, K]."""
    margins = probabilities - _beside(probabilities, decision.column("thresholds", DEFAULT_THRESHOLD, task))
    return (margins >= 0).scatter(1, margins.topk(min(decision.min_tags, len(task.names))).indices, True)


def _labels(task: Task, decision: Decision, probabilities: Tensor) -> Tensor:
    """Each text's label, [B]: the likeliest, unless the positive label has a threshold of its own."""
    if decision.positive_label not in decision.thresholds:
        return probabilities.argmax(1)
    positive = task.positions[decision.positive_label]
    is_positive = torch.arange(len(task.labels), device=probabilities.device) == positive
    others = probabilities.masked_fill(is_positive, -1).argmax(1)
    return others.masked_fill(probabilities[:, positive] >= decision.thresholds[decision.positive_label], positive)


def decide(task: Task, decision: Decision, readings: Readings) -> BatchPredictions:
    """Apply thresholds and abstention to `readings`, whose logits are calibrated."""
    probabilities, unreadable = probabilities_of(readings.logits, task), readings.unreadable
    if task.multi_label:
        tags = _tags(task, decision, probabilities) & ~unreadable[:, None]
        return BatchPredictions(
            task, probabilities, tags, ~tags.any(1) if decision.abstains_without_tags else unreadable
        )
    labels = _labels(task, decision, probabilities)
    falls_back = decision.parent_fallback and task.parents
    fallback = surest_nodes(probabilities, labels, task, decision.parent_fallback) if falls_back else None
    scores = fallback[0] if fallback else probabilities.gather(1, labels[:, None])[:, 0]
    min_scores = _beside(scores, decision.column("own_min_scores", decision.min_score, task))
    min_fits = _beside(scores, decision.column("own_min_fits", decision.min_fit, task))
    fits = in_scope_score(readings, probabilities, decision.window_penalty)
    abstained = abstains(scores, min_scores[labels], fits, min_fits[labels], unreadable)
    return BatchPredictions(task, probabilities, None, abstained, labels, fallback)
