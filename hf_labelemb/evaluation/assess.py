"""Scoring a model on labelled rows."""

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from hf_labelemb.data.checks import with_unseen_labels
from hf_labelemb.data.examples import Examples
from hf_labelemb.data.spellings import with_one_spelling
from hf_labelemb.evaluation.datasets import TokenDataset
from hf_labelemb.evaluation.hierarchy import hierarchical_scores
from hf_labelemb.evaluation.scores import positive_scores, ranking_scores, single_label_scores, summarise, tag_scores
from hf_labelemb.models.base import LabelEmbeddingModel, Scores
from hf_labelemb.models.decisions import BatchPredictions, Decision
from hf_labelemb.models.errors import InputError
from hf_labelemb.models.label_set import Task
from hf_labelemb.models.packed import Packed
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
    positive_label: str | None = None

    @classmethod
    def of(
        cls,
        items: TokenDataset,
        scores: Scores,
        predictions: BatchPredictions,
        counts: Tensor,
        decision: Decision,
    ) -> "TaskEvaluation":
        """`items` may have more labels than the model has, which it then never predicts."""
        task, known = items.label_set.tasks[int(items.task_ids[0])], predictions.task
        if unseen := len(task.labels) - len(known.labels):
            tags = None if predictions.tags is None else F.pad(predictions.tags, (0, unseen))
            scores_and_nodes = predictions.fallback
            if scores_and_nodes:  # inner nodes are numbered after the labels
                places = torch.tensor(list(map(task.nodes.index, known.nodes)))
                scores_and_nodes = scores_and_nodes[0], places[scores_and_nodes[1].cpu()]
            probabilities, counts = F.pad(predictions.probabilities, (0, unseen)), F.pad(counts, (0, unseen))
            predictions = replace(
                predictions, task=task, probabilities=probabilities, tags=tags, fallback=scores_and_nodes
            )
        return cls(task, items.rows, items.targets(), scores, predictions, counts, decision.positive_label)

    def metrics(self, ranking: bool = True) -> dict[str, Any]:
        gold, predictions, names = self.targets.numpy(), self.predictions, self.task.names
        if predictions.tags is not None:
            metrics = tag_scores(gold, predictions.tags.cpu().numpy(), names, self.training_counts.cpu().numpy())
            metrics |= ranking_scores(gold, predictions.probabilities.cpu().numpy()) if ranking else {}
        else:
            confidence, predicted = (column.cpu().numpy() for column in predictions.top)
            answered = ~predictions.abstained.cpu().numpy()
            metrics = single_label_scores(gold, predicted, confidence, names) | {
                "coverage": float(answered.mean()),
                "answered_accuracy": float((answered & (gold == predicted)).sum() / max(answered.sum(), 1)),
            }
        metrics |= hierarchical_scores(gold, predictions) if self.task.parents else {}
        for name, mass in zip(names, predictions.probabilities.sum(0).tolist(), strict=True):
            metrics["labels"][name]["probability_sum"] = mass
        if ranking and self.positive_label is not None:
            at = self.task.positions[self.positive_label]
            is_hit, scores = (
                gold[:, at] if gold.ndim == 2 else gold == at,
                predictions.probabilities[:, at].cpu().numpy(),
            )
            metrics |= {"positive_label": self.positive_label}
            metrics |= positive_scores(metrics["labels"][self.positive_label], is_hit, scores)
        return metrics | {"rows": len(gold)}


@torch.no_grad()
def score_all(
    model: LabelEmbeddingModel, texts: Packed, task_id: int, calibrated: bool = True, bf16: bool = False
) -> Scores:
    """The scores of any number of texts. `bf16` allows that precision where it is faster."""
    score = score_bf16 if bf16 else type(model).score_texts
    spans = chunks(model, len(texts), task_id)
    return Scores.join([score(model, texts.part(*span), task_id, calibrated) for span in spans])


@torch.no_grad()
def evaluate_tasks(model: LabelEmbeddingModel, dataset: TokenDataset, bf16: bool = False) -> dict[int, TaskEvaluation]:
    """By task id. `bf16` allows that precision where it is faster."""
    found, config = {}, model.config
    for task_id, items in dataset.by_task().items():
        texts = items.texts().to(model.device)
        scores = score_all(model, texts, task_id, bf16=bf16)
        predictions, counts = model.decide(texts, task_id, scores), model.label_counts[config.label_set.rows(task_id)]
        found[task_id] = TaskEvaluation.of(items, scores, predictions, counts, config.decision(task_id))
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


def scorable(
    predictor: Predictor, examples: Examples, out_of_scope_label: str | None
) -> tuple[TokenDataset, dict[str, list[str]]]:
    """Labelled rows in the model's own spelling and tokens, and by task the texts that are out of scope."""
    label_set = predictor.model.config.label_set
    if not predictor.model.config.provenance.get("settings", {}).get("keep_label_spellings"):
        examples = with_one_spelling(examples, label_set, [out_of_scope_label or ""])
    examples, out_of_scope_texts = without_label(examples, out_of_scope_label)
    label_set = with_unseen_labels(examples, label_set)
    dataset = TokenDataset.from_examples(examples, predictor.tokenize(examples.texts), label_set)
    if not len(dataset):
        raise InputError("None of these rows has a label, so there is nothing to score.")
    return dataset, out_of_scope_texts


def assess(predictor: Predictor, examples: Examples) -> tuple[dict[str, Any], dict[int, TaskEvaluation]]:
    """The metrics on labelled rows, and each task's evaluation. Out-of-scope rows count toward their recall only."""
    config = predictor.model.config
    out_of_scope_label = config.provenance.get("settings", {}).get("out_of_scope_label")
    dataset, out_of_scope_texts = scorable(predictor, examples, out_of_scope_label)
    found = evaluate_tasks(predictor.model.eval(), dataset)
    by_task = {evaluation.task.name: evaluation.metrics() for evaluation in found.values()}
    for task, texts in out_of_scope_texts.items():
        if texts and task in by_task:
            abstained = torch.cat([part.abstained for part in predictor.batch_predictions(texts, config.task_id(task))])
            by_task[task]["out_of_scope_recall"] = abstained.float().mean().item()
    return summarise(by_task), found
