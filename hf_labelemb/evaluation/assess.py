"""Scoring a model on labelled rows."""

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from hf_labelemb.data.checks import check_known
from hf_labelemb.data.examples import Examples
from hf_labelemb.evaluation.datasets import TokenDataset
from hf_labelemb.evaluation.hierarchy import hierarchical_scores
from hf_labelemb.evaluation.scores import ranking_scores, single_label_scores, summarise, tag_scores
from hf_labelemb.models.base import LabelEmbeddingModel, Scores
from hf_labelemb.models.decisions import BatchPredictions
from hf_labelemb.models.errors import InputError
from hf_labelemb.models.label_set import Task
from hf_labelemb.runtime.predictor import Predictor, chunks, score_bf16


@dataclass(frozen=True)
class TaskEvaluation:
    """What a model made of the labelled rows of one task."""

    task: Task
    rows: Tensor  # which texts these are
    targets: Tensor  # as `TokenDataset.targets`
    scores: Scores
    predictions: BatchPredictions
    training_counts: Tensor

    def metrics(self, ranking: bool = True) -> dict[str, Any]:
        gold, predictions, names = self.targets.numpy(), self.predictions, self.task.names
        if predictions.tags is not None:
            metrics = tag_scores(gold, predictions.tags.cpu().numpy(), names, self.training_counts.cpu().numpy())
            metrics |= ranking_scores(gold, predictions.probabilities.cpu().numpy()) if ranking else {}
        else:
            confidence, predicted = (column.cpu().numpy() for column in predictions.probabilities.max(1))
            answered = ~predictions.abstained.cpu().numpy()
            metrics = single_label_scores(gold, predicted, confidence, names) | {
                "coverage": float(answered.mean()),
                "answered_accuracy": float((answered & (gold == predicted)).sum() / max(answered.sum(), 1)),
            }
        metrics |= hierarchical_scores(gold, predictions) if self.task.parents else {}
        return metrics | {"rows": len(gold)}


@torch.no_grad()
def evaluate_tasks(model: LabelEmbeddingModel, dataset: TokenDataset, bf16: bool = False) -> dict[int, TaskEvaluation]:
    """By task id. `bf16` allows that precision where it is faster."""
    found, label_set = {}, model.config.label_set
    score = score_bf16 if bf16 else type(model).score_texts
    for task_id, items in dataset.by_task().items():
        texts = items.texts().to(model.device)
        scores = Scores.join([score(model, texts.part(*span), task_id) for span in chunks(model, len(texts), task_id)])
        predictions, counts = model.decide(texts, task_id, scores), model.label_counts[label_set.rows(task_id)]
        found[task_id] = TaskEvaluation(
            label_set.tasks[task_id], items.rows, items.targets(), scores, predictions, counts
        )
    return found


def metrics_of(found: dict[int, TaskEvaluation], ranking: bool = True) -> dict[str, Any]:
    return summarise({evaluation.task.name: evaluation.metrics(ranking) for evaluation in found.values()})


def without_label(examples: Examples, label: str | None) -> tuple[Examples, dict[str, list[str]]]:
    """The examples with `label` made blank, and by task the texts that had it."""
    if label is None:
        return examples, {}
    targets, texts = {}, {}
    for task, column in examples.targets.items():
        targets[task] = [None if target == label else target for target in column]
        texts[task] = [text for text, target in zip(examples.texts, column, strict=True) if target == label]
    return replace(examples, targets=targets), texts


def assess(predictor: Predictor, examples: Examples) -> tuple[dict[str, Any], dict[int, TaskEvaluation]]:
    """The metrics on labelled rows, and each task's evaluation. Out-of-scope rows count toward their recall only."""
    config = predictor.model.config
    examples, out_of_scope_texts = without_label(
        examples, config.provenance.get("settings", {}).get("out_of_scope_label")
    )
    check_known(examples, config.label_set)
    dataset = TokenDataset.from_examples(examples, predictor.tokenize(examples.texts), config.label_set)
    if not len(dataset):
        raise InputError("None of these rows has a label, so there is nothing to score.")
    found = evaluate_tasks(predictor.model.eval(), dataset)
    by_task = {evaluation.task.name: evaluation.metrics() for evaluation in found.values()}
    for task, texts in out_of_scope_texts.items():
        if texts and task in by_task:
            abstained = torch.cat([part.abstained for part in predictor.batch_predictions(texts, config.task_id(task))])
            by_task[task]["out_of_scope_recall"] = abstained.float().mean().item()
    return summarise(by_task), found
