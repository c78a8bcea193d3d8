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
from hf_labelemb.models.decisions import Verdicts
from hf_labelemb.models.errors import InputError
from hf_labelemb.models.label_set import Task
from hf_labelemb.runtime.predictor import Predictor, chunks, read_roughly


@dataclass(frozen=True)
class Outcome:
    """What a model made of the labelled rows of one task."""

    task: Task
    rows: Tensor  # which texts these are
    targets: Tensor  # as `TokenDataset.targets`
    scores: Scores
    verdicts: Verdicts
    training_counts: Tensor

    def metrics(self, ranking: bool = True) -> dict[str, Any]:
        gold, verdicts, names = self.targets.numpy(), self.verdicts, self.task.names
        if verdicts.tags is not None:
            metrics = tag_scores(gold, verdicts.tags.cpu().numpy(), names, self.training_counts.cpu().numpy())
            metrics |= ranking_scores(gold, verdicts.probabilities.cpu().numpy()) if ranking else {}
        else:
            confidence, predicted = (column.cpu().numpy() for column in verdicts.probabilities.max(1))
            answered = ~verdicts.abstained.cpu().numpy()
            metrics = single_label_scores(gold, predicted, confidence, names) | {
                "coverage": float(answered.mean()),
                "answered_accuracy": float((answered & (gold == predicted)).sum() / max(answered.sum(), 1)),
            }
        metrics |= hierarchical_scores(gold, verdicts) if self.task.parents else {}
        return metrics | {"rows": len(gold)}


@torch.no_grad()
def outcomes(model: LabelEmbeddingModel, dataset: TokenDataset, rough: bool = False) -> dict[int, Outcome]:
    """By task id. `rough` allows bf16."""
    found, label_set = {}, model.config.label_set
    read = read_roughly if rough else type(model).read
    for task_id, items in dataset.by_task().items():
        texts = items.texts().to(model.device)
        scores = Scores.join([read(model, texts.part(*span), task_id) for span in chunks(model, len(texts), task_id)])
        verdicts, counts = model.decide(texts, task_id, scores), model.label_counts[label_set.rows(task_id)]
        found[task_id] = Outcome(label_set.tasks[task_id], items.rows, items.targets(), scores, verdicts, counts)
    return found


def metrics_of(found: dict[int, Outcome], ranking: bool = True) -> dict[str, Any]:
    return summarise({outcome.task.name: outcome.metrics(ranking) for outcome in found.values()})


def without_label(examples: Examples, label: str | None) -> tuple[Examples, dict[str, list[str]]]:
    """The examples with `label` made blank, and by task the texts that had it."""
    if label is None:
        return examples, {}
    targets, texts = {}, {}
    for task, column in examples.targets.items():
        targets[task] = [None if target == label else target for target in column]
        texts[task] = [text for text, target in zip(examples.texts, column, strict=True) if target == label]
    return replace(examples, targets=targets), texts


def assess(predictor: Predictor, examples: Examples) -> tuple[dict[str, Any], dict[int, Outcome]]:
    """The metrics on labelled rows, and the outcomes behind them. Out-of-scope rows count toward their recall only."""
    config = predictor.model.config
    examples, strays = without_label(examples, config.provenance.get("settings", {}).get("out_of_scope_label"))
    check_known(examples, config.label_set)
    dataset = TokenDataset.from_examples(examples, predictor.tokenize(examples.texts), config.label_set)
    if not len(dataset):
        raise InputError("None of these rows has a label, so there is nothing to score.")
    found = outcomes(predictor.model.eval(), dataset)
    by_task = {outcome.task.name: outcome.metrics() for outcome in found.values()}
    for task, texts in strays.items():
        if texts and task in by_task:
            abstained = torch.cat([part.abstained for part in predictor.verdicts(texts, config.task_id(task))])
            by_task[task]["out_of_scope_recall"] = abstained.float().mean().item()
    return summarise(by_task), found
