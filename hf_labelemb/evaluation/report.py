"""The evaluation report: one page with no script and nothing to fetch."""

import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from hf_labelemb.data.examples import Examples
from hf_labelemb.evaluation.assess import TaskEvaluation
from hf_labelemb.evaluation.report_map import map_of
from hf_labelemb.evaluation.report_measures import measures_of
from hf_labelemb.evaluation.scores import reliability
from hf_labelemb.models.base import LabelEmbeddingModel

_PAIRS, _EXAMPLES_PER_PAIR = 10, 3
_SHOWN_SUSPECTS, _MOST_SUSPECTS = 20, 500
_SUSPECT_SCORE = 0.7  # a model less sure than this is as likely to be the one that is wrong
_PRECISIONS = (0.9, 0.95, 0.98, 0.99)
_CURVE_POINTS = 200
_CLEAR_GAP, _STANDARD_ERRORS = 0.03, 3  # an accuracy this far above the held-out one is not luck

_templates = Environment(
    loader=PackageLoader(__package__, "templates"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters |= {"number": "{:,}".format, "percent": "{:.1%}".format}


@dataclass(frozen=True)
class Row:
    """A row as the page shows it. `score` is how sure the model is where it disagrees most, or 0 if it agrees."""

    text: str
    place: str
    given: list[str]
    predicted: list[str]
    score: float


class Findings:
    """What the rows of one task show. Labels are masks [rows, labels], so that tags take the same path.

    The model knows the first `known` labels. Any others occur only in these rows.
    """

    def __init__(self, evaluation: TaskEvaluation, examples: Examples, known: int) -> None:
        self.evaluation, self.examples, self.names = evaluation, examples, evaluation.task.names
        self.probabilities = evaluation.predictions.probabilities.cpu().numpy()
        if evaluation.predictions.tags is None:
            positions = np.arange(len(self.names))
            self.gold = evaluation.targets.numpy()[:, None] == positions
            self.chosen = evaluation.predictions.top[1].cpu().numpy()[:, None] == positions
            self.answered = self.chosen & ~evaluation.predictions.abstained.cpu().numpy()[:, None]
            self.claims, self.correct = self.probabilities[self.chosen], self.gold[self.chosen]
            against = self.probabilities * ~self.gold * self.chosen
        else:
            self.gold = evaluation.targets.numpy().astype(bool)
            self.chosen = self.answered = evaluation.predictions.tags.cpu().numpy()
            self.claims, self.correct = self.probabilities.ravel(), self.gold.ravel()
            # Missing a tag says little where the model seldom finds that tag at all.
            recall = (self.gold & self.chosen).sum(0) / np.maximum(self.gold.sum(0), 1)
            doubt = np.where(self.gold, (1 - self.probabilities) * recall, self.probabilities)
            against = doubt * (self.gold != self.chosen)
        # Disagreeing with a label that it has never seen says nothing about that label.
        self.disagreement = against.max(1) * ~self.gold[:, known:].any(1)
        wrong = np.flatnonzero((self.gold != self.chosen).any(1))
        self.wrong = wrong[np.argsort(-self.disagreement[wrong], kind="stable")]  # the surest first

    def row(self, position: int) -> Row:
        source = int(self.evaluation.rows[position])
        given, predicted = ([self.names[at] for at in np.flatnonzero(of[position])] for of in (self.gold, self.chosen))
        text, place = self.examples.texts[source], self.examples.where(source)
        return Row(text, place, given, predicted, float(self.disagreement[position]))

    def confusions(self) -> list[dict[str, Any]]:
        """The commonest pairs of a label that was missed and one that was given in its place."""
        rows = defaultdict(list)
        for position in self.wrong:
            gold, chosen = self.gold[position], self.chosen[position]
            for pair in product(np.flatnonzero(gold & ~chosen), np.flatnonzero(chosen & ~gold)):
                rows[pair].append(position)
        return [
            {
                "given": self.names[given],
                "predicted": self.names[predicted],
                "count": len(found),
                "share": len(found) / self.gold[:, given].sum(),
                "rows": [self.row(position) for position in found[:_EXAMPLES_PER_PAIR]],
            }
            for (given, predicted), found in sorted(rows.items(), key=lambda item: -len(item[1]))[:_PAIRS]
        ]

    def suspects(self) -> list[Row]:
        """The rows on which the model most confidently disagrees with the given label."""
        return [self.row(position) for position in self.wrong if self.disagreement[position] >= _SUSPECT_SCORE]

    def bins(self) -> list[dict[str, Any]]:
        columns = zip(*reliability(self.claims, self.correct), strict=True)
        return [{"count": int(count), "claimed": claimed, "right": right} for count, claimed, right in columns if count]

    def curve(self) -> dict[str, Any]:
        """Precision against the share of rows answered as the lowest accepted score falls; for tags, against recall."""
        order = np.argsort(-self.claims, kind="stable")
        claims, hits, taken = self.claims[order], self.correct[order].cumsum(), np.arange(1, len(order) + 1)
        answers, right = self.answered.sum(), (self.answered & self.gold).sum()
        if self.evaluation.task.multi_label:
            coverage, own_coverage = hits / max(hits[-1], 1), right / max(hits[-1], 1)
        else:
            coverage, own_coverage = taken / len(order), answers / len(order)
        cuts = np.append(claims[1:] < claims[:-1], True)  # no threshold can part equal scores
        claims, coverage, precision = claims[cuts], coverage[cuts], (hits / taken)[cuts]
        shown = np.unique(np.searchsorted(coverage, np.linspace(0, coverage[-1], _CURVE_POINTS)))
        reached = {target: np.flatnonzero(precision >= target)[-1:] for target in _PRECISIONS}
        own_precision = right / max(answers, 1)
        return {
            "points": list(zip(coverage[shown], precision[shown], strict=True)),
            "floor": min(np.floor(min(precision[shown].min(), own_precision if answers else 1) * 10) / 10, 0.9),
            "own": (own_coverage, own_precision) if answers else None,
            "targets": {
                target: (coverage[at[0]], claims[at[0]]) if len(at) else None for target, at in reached.items()
            },
        }


def seems_trained_on(evaluation: TaskEvaluation, metrics: dict[str, Any], held_out: dict[str, Any] | None) -> bool:
    """Whether these look like the model's training rows. It keeps none of their text, so only figures can tell.

    Args:
        evaluation: of one task.
        metrics: its metrics on these rows.
        held_out: its metrics on the rows that were held out in training, if there were any.

    Returns:
        True if the labels are as many as in training and score no worse, or if they score clearly better.
    """
    counts = [label["rows"] for label in metrics["labels"].values()]
    same_counts = np.allclose(counts, evaluation.training_counts.tolist(), rtol=_CLEAR_GAP)
    if not held_out:
        return same_counts
    gap, mean = metrics["accuracy"] - held_out["accuracy"], (metrics["accuracy"] + held_out["accuracy"]) / 2
    error = np.sqrt(mean * (1 - mean) * (1 / metrics["rows"] + 1 / held_out["rows"]))
    return bool((same_counts and gap >= 0) or gap > max(_CLEAR_GAP, _STANDARD_ERRORS * error))


def report_page(
    model: LabelEmbeddingModel,
    examples: Examples,
    scores: dict[str, Any],
    found: dict[int, TaskEvaluation],
    title: str,
    sources: Sequence[str],
) -> str:
    """Make the report.

    Args:
        model: the model that was scored.
        examples: the rows that it was scored on.
        scores: the metrics, from `assess`.
        found: each task's evaluation, from `assess`.
        title: the model's folder or Hub id.
        sources: the files of the rows. The page leaves out the folder that they share.

    Returns:
        The page, as HTML.
    """
    folders = [f"{parent}{os.sep}" for parent in Path(sources[0]).parents]
    folder = next((one for one in folders if all(source.startswith(one) for source in sources)), "")
    where = examples.where
    examples = replace(examples, where=lambda row: where(row).removeprefix(folder))
    stored, tasks = model.config.provenance.get("scores", {}), []
    for task_id, evaluation in found.items():
        task, anchors = evaluation.task, model.anchors(task_id).float().numpy(force=True)
        findings, texts = Findings(evaluation, examples, len(anchors)), evaluation.scores.embeddings.float()
        metrics, held_out = scores["tasks"][task.name], stored.get("tasks", {}).get(task.name)
        tasks.append(
            {
                "task": task,
                "metrics": metrics,
                "measures": measures_of(metrics, task.multi_label),
                "held_out": held_out,
                "seems_trained_on": seems_trained_on(evaluation, metrics, held_out),
                "findings": findings,
                "map": map_of(texts.numpy(force=True), anchors, findings.gold[:, : len(anchors)], task.names),
            }
        )
    return _templates.get_template("report.html.jinja").render(
        title=Path(title).resolve().name if Path(title).exists() else title,
        source=f"{len(examples.texts):,} rows of {', '.join(source.removeprefix(folder) for source in sources)}",
        tasks=tasks,
        shown_suspects=_SHOWN_SUSPECTS,
        most_suspects=_MOST_SUSPECTS,
        by_cosine=model.matches_by_cosine,
    )
