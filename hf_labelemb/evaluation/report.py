"""The evaluation report: one page with no script and nothing to fetch."""

from collections import defaultdict
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from hf_labelemb.data.examples import Examples
from hf_labelemb.evaluation.assess import TaskEvaluation
from hf_labelemb.evaluation.report_map import map_of
from hf_labelemb.evaluation.scores import headline, reliability
from hf_labelemb.models.base import LabelEmbeddingModel

_PAIRS, _EXAMPLES_PER_PAIR, _SUSPECTS = 10, 3, 20
_SUSPECT_SCORE = 0.7  # a model less sure than this is as likely to be the one that is wrong
_PRECISIONS = (0.9, 0.95, 0.98, 0.99)
_CURVE_POINTS = 200

_templates = Environment(
    loader=PackageLoader(__package__, "templates"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters |= {"number": "{:,}".format, "score": "{:.3f}".format, "percent": "{:.1%}".format}


@dataclass(frozen=True)
class Row:
    """A row as the page shows it. `score` is how sure the model is where it disagrees most, or 0 if it agrees."""

    text: str
    place: str
    given: list[str]
    predicted: list[str]
    score: float


class Findings:
    """What the rows of one task show. Labels are masks [rows, labels], so that tags take the same path."""

    def __init__(self, evaluation: TaskEvaluation, examples: Examples) -> None:
        self.evaluation, self.examples, self.names = evaluation, examples, evaluation.task.names
        self.probabilities = evaluation.predictions.probabilities.cpu().numpy()
        if evaluation.predictions.tags is None:
            positions = np.arange(len(self.names))
            self.gold = evaluation.targets.numpy()[:, None] == positions
            self.chosen = self.probabilities.argmax(1)[:, None] == positions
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
        self.disagreement = against.max(1)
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
        return [row for row in map(self.row, self.wrong[:_SUSPECTS]) if row.score >= _SUSPECT_SCORE]

    def bins(self) -> list[dict[str, Any]]:
        columns = zip(*reliability(self.claims, self.correct), strict=True)
        return [{"count": int(count), "claimed": claimed, "right": right} for count, claimed, right in columns if count]

    def curve(self) -> dict[str, Any]:
        """Precision against coverage as the lowest accepted score falls. For tags, coverage is recall."""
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


def report_page(
    model: LabelEmbeddingModel,
    examples: Examples,
    scores: dict[str, Any],
    found: dict[int, TaskEvaluation],
    title: str,
    source: str,
) -> str:
    """The page for the `scores` and evaluations that `assess` gave for `examples`."""
    tasks = []
    for task_id, evaluation in found.items():
        findings, vectors = Findings(evaluation, examples), model.label_vectors
        anchors = (vectors if model.matches_by_cosine else model.label_centroids)[model.config.label_set.rows(task_id)]
        texts, labels = (each.float().numpy(force=True) for each in (evaluation.scores.embeddings, anchors))
        tasks.append(
            {
                "task": evaluation.task,
                "metrics": scores["tasks"][evaluation.task.name],
                "findings": findings,
                "map": map_of(texts, labels, findings.gold, evaluation.task.names),
            }
        )
    return _templates.get_template("report.html.jinja").render(
        title=title, source=source, scores=scores, tasks=tasks, headline=headline, by_cosine=model.matches_by_cosine
    )
