"""The third stage of `fit`: fitting temperature, tag thresholds and abstention to validation rows."""

import logging
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from scipy.optimize import minimize_scalar
from torch import Tensor
from torch.nn import functional as F

from hf_labelemb.evaluation.assess import TaskEvaluation, evaluate_tasks, metrics_of
from hf_labelemb.evaluation.scores import f1_of
from hf_labelemb.models.base import LabelEmbeddingModel, Scores
from hf_labelemb.models.decisions import UNFITTED_ABSTAIN_THRESHOLD, Decision, in_scope_score, probabilities_of
from hf_labelemb.models.packed import Packed
from hf_labelemb.training.prepare import Rows
from hf_labelemb.training.settings import Settings

logger = logging.getLogger(__name__)

MIN_ROWS = 20  # fewer say less than the defaults do
_THRESHOLD_LOGITS = torch.linspace(-5, 3, 81)
_COMMON_THRESHOLD_ROWS = 20  # a tag with this many validation rows counts its own evidence as much as all tags'
_MAX_ABSTAINED_SHARE = 0.05
_MIN_ABSTAINED_SHARE = 0.02
_ALIKE = 1e-5  # the rounding by which a score may differ from one batch to another


def fit_temperature(logits: Tensor, targets: Tensor) -> float:
    """The temperature of least log loss. Targets are softened by one row's worth, or a perfect score would give 0."""
    doubt = 1 / (targets.numel() + 2)

    def loss(log_temperature: float) -> float:
        scaled = logits / np.exp(log_temperature)
        if targets.ndim == 2:
            return F.binary_cross_entropy_with_logits(scaled, targets.float().clamp(doubt, 1 - doubt)).item()
        return F.cross_entropy(scaled, targets, label_smoothing=doubt).item()

    return float(np.exp(minimize_scalar(loss, bounds=(-3, 3), method="bounded", options={"xatol": 1e-3}).x))


def fit_thresholds(logits: Tensor, targets: Tensor) -> Tensor:
    """Each tag's threshold of best F1, shrunk toward the one that is best for all tags when it has few rows."""
    passed = torch.bucketize(logits, _THRESHOLD_LOGITS, right=True)

    def at_or_above(weights: Tensor) -> np.ndarray:
        counts = torch.zeros(len(_THRESHOLD_LOGITS) + 1, logits.shape[1]).scatter_add_(0, passed, weights)
        return counts.flip(0).cumsum(0).flip(0)[1:].numpy()

    hits, predicted, actual = at_or_above(targets.float()), at_or_above(torch.ones_like(logits)), targets.sum(0).numpy()
    own = f1_of(hits, predicted, actual)
    common = (f1_of(hits.sum(1), predicted.sum(1), actual.sum()) + own.sum(1) / max((actual > 0).sum(), 1)) / 2
    curves = torch.from_numpy(actual * own + _COMMON_THRESHOLD_ROWS * common[:, None]).float()
    # Smoothing finds the middle of a broad optimum instead of a lucky spike.
    kernel = (-((_THRESHOLD_LOGITS[:, None] - _THRESHOLD_LOGITS) / 0.6).square()).softmax(1)
    preference = -1e-5 * _THRESHOLD_LOGITS[:, None].abs()
    return _THRESHOLD_LOGITS[(kernel @ curves + preference).argmax(0)].sigmoid()


def fit_abstain_threshold(in_scope: Tensor, correct: Tensor, out_of_scope: Tensor) -> float:
    """The in-scope score below which to abstain. `out_of_scope` holds those of texts known to fit no label."""
    right = in_scope[correct] if correct.any() else in_scope
    if len(out_of_scope):
        # Keeping a right answer counts double: most texts that a model meets are in scope.
        candidates = right.sort().values
        rejected = torch.searchsorted(out_of_scope.sort().values, candidates) / len(out_of_scope)
        best = (rejected - 2 * torch.arange(len(right)) / len(right)).argmax()
        return float(
            (candidates[best] + out_of_scope[out_of_scope < candidates[best]].max()) / 2
            if rejected[best]
            else right.min()
        )
    # Give up about as many right answers as the model gets wrong anyway.
    share = (1 - correct.float().mean()).clamp(_MIN_ABSTAINED_SHARE, _MAX_ABSTAINED_SHARE)
    return float(right.quantile(share))


def fit_min_score(scores: Tensor, correct: Tensor, precision: float) -> float:
    """The lowest probability above which the answers reach `precision`; over 1 if they never do."""
    scores, order = scores.sort(descending=True)
    below = F.pad(scores[1:], (0, 1))
    # A threshold cannot part texts that score alike.
    reached = (correct[order].cumsum(0) / torch.arange(1, len(order) + 1) >= precision) & (scores - below > _ALIKE)
    return float(scores[reached][-1]) - _ALIKE / 2 if reached.any() else 2.0


def fit_decision(
    evaluation: TaskEvaluation, anchors: Tensor, out_of_scope: Scores | None, settings: Settings, source: str
) -> Decision:
    """`evaluation` and `out_of_scope` must have been scored at temperature 1."""
    task, targets, logits = evaluation.task, evaluation.targets, evaluation.scores.logits.cpu()
    temperature = fit_temperature(logits, targets)
    decision = Decision(
        temperature, min_tags=settings.min_tags, parent_fallback=settings.parent_fallback, source=source
    )
    if task.multi_label:
        thresholds = fit_thresholds(logits / temperature, targets).tolist()
        return replace(decision, thresholds=dict(zip(task.names, thresholds, strict=True)))

    def in_scope_scores(rows: Scores) -> Tensor:
        scores, best = probabilities_of(rows.logits / temperature, task).max(1)
        return in_scope_score(scores, best, rows.embeddings, anchors).cpu()

    in_scope, (scores, best) = in_scope_scores(evaluation.scores), probabilities_of(logits / temperature, task).max(1)
    correct = best == targets
    decision = replace(
        decision,
        min_fit=fit_abstain_threshold(
            in_scope, correct, in_scope_scores(out_of_scope) if out_of_scope else in_scope[:0]
        ),
    )
    if settings.target_precision is None:
        return decision
    alike = in_scope >= decision.min_fit
    min_score = fit_min_score(scores[alike], correct[alike], settings.target_precision)
    coverage = (alike & (scores >= min_score)).float().mean()
    logger.warning(
        f"At {settings.target_precision:.1%} precision, {task.name!r} answers {coverage:.1%} of the {source}."
    )
    return replace(decision, min_score=min_score)


def calibrate(
    model: LabelEmbeddingModel, rows: Rows, out_of_scope_texts: dict[str, Packed], settings: Settings
) -> dict[str, Any]:
    """Fit the decisions of each task that has enough validation rows, and return the scores on those rows."""
    config = model.config
    enough = (
        {task for task, items in rows.validation.by_task().items() if len(items) >= MIN_ROWS}
        if rows.validation
        else set()
    )
    for task_id in rows.everything.by_task():
        name = config.label_set.tasks[task_id].name
        if task_id in enough or name not in config.decisions:
            config.decisions[name] = Decision(min_tags=settings.min_tags, min_fit=UNFITTED_ABSTAIN_THRESHOLD)
        config.decisions[name] = replace(config.decisions[name], parent_fallback=settings.parent_fallback)
        if task_id not in enough and settings.target_precision:
            logger.warning(f"Task {name!r} has too few validation rows to aim for a precision, so none is enforced.")
    if not rows.validation:
        return {}
    found = evaluate_tasks(model, rows.validation)
    for task_id in enough:
        evaluation = found[task_id]
        with torch.no_grad():
            tokens = out_of_scope_texts.get(evaluation.task.name)
            out_of_scope = model.score_texts(tokens.to(model.device), task_id) if tokens else None
        decision = config.decisions[evaluation.task.name] = fit_decision(
            evaluation, model.anchors(task_id), out_of_scope, settings, rows.source
        )
        scores = replace(evaluation.scores, logits=evaluation.scores.logits / decision.temperature)
        texts = rows.validation.tokens.take(evaluation.rows).to(model.device)
        found[task_id] = replace(evaluation, scores=scores, predictions=model.decide(texts, task_id, scores))
    return metrics_of(found) | {"source": f"{len(rows.validation.rows.unique()):,} {rows.source}"}
