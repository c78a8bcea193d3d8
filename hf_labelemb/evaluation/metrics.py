"""The metrics as `evaluate` modules. They need no network."""

from collections.abc import Callable
from typing import Any

import datasets
import evaluate
import numpy as np
import torch

from hf_labelemb.evaluation.scores import headline, ranking_scores, single_label_scores, tag_scores
from hf_labelemb.models.configuration import LabelEmbeddingConfig
from hf_labelemb.models.decisions import DEFAULT_THRESHOLD, probabilities_of


def _info(description: str, references: Any) -> evaluate.MetricInfo:
    features = datasets.Features({"predictions": datasets.List(datasets.Value("float32")), "references": references})
    return evaluate.MetricInfo(description=description, citation="", features=features)


class SingleLabelMetrics(evaluate.Metric):
    """`predictions` are probabilities [N, K], and `references` are label positions [N]."""

    def _info(self) -> evaluate.MetricInfo:
        return _info("Accuracy, micro and macro F1, and calibration error.", datasets.Value("int64"))

    def _compute(self, predictions: list[list[float]], references: list[int]) -> dict[str, float]:
        scores = np.array(predictions)
        names = [str(position) for position in range(scores.shape[1])]
        return headline(single_label_scores(np.array(references), scores.argmax(1), scores.max(1), names))


class MultiLabelMetrics(evaluate.Metric):
    """`predictions` are probabilities [N, K], and `references` are 0 or 1 [N, K]."""

    def _info(self) -> evaluate.MetricInfo:
        description = "F1, AUC, Hamming loss, subset accuracy and precision at k."
        return _info(description, datasets.List(datasets.Value("int8")))

    def _compute(
        self, predictions: list[list[float]], references: list[list[int]], thresholds: Any = DEFAULT_THRESHOLD
    ) -> dict[str, float]:
        scores, gold = np.array(predictions), np.array(references, dtype=bool)
        names = [str(position) for position in range(scores.shape[1])]
        return headline(tag_scores(gold, scores >= thresholds, names, gold.sum(0))) | ranking_scores(gold, scores)


def metrics_for(config: LabelEmbeddingConfig) -> Callable[[Any], dict[str, float]]:
    """A `compute_metrics` for a stock Trainer, for the model's default task."""
    task, decision = config.label_set.tasks[config.task_id()], config.decision(config.task_id())
    metric = (MultiLabelMetrics if task.multi_label else SingleLabelMetrics)(keep_in_memory=True)
    options = {"thresholds": [decision.threshold_of(tag) for tag in task.names]} if task.multi_label else {}

    def compute_metrics(evaluation: Any) -> dict[str, float]:
        probabilities = probabilities_of(torch.from_numpy(evaluation.predictions), task).numpy()
        return metric.compute(predictions=probabilities, references=evaluation.label_ids.astype(int), **options)

    return compute_metrics
