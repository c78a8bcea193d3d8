"""What has changed in live texts since a model was trained: topics that it cannot place, and the labels' shares."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.stats import fisher_exact

from hf_labelemb.curation.pool import Pool, duplicate_key
from hf_labelemb.curation.topics import NO_TOPIC, Discovery, topics_of
from hf_labelemb.runtime.predictor import Predictor
from hf_labelemb.training.neighbours import neighbour_graph, smoothed

_SURE_SCORE = 0.5
_NEIGHBOURS, _UNPLACED_NEIGHBOURS = 10, 0.4
_FEWEST_TEXTS = 5
_MOVED_RATIO, _FALSE_ALARMS = 1.5, 0.01  # the latter over all the labels together


@dataclass(frozen=True)
class Shift:
    """A label's share of the training rows, and its share of the model's answers now."""

    label: str
    trained: float
    now: float


@dataclass(frozen=True)
class Drift:
    """`unplaced` counts the texts that the model abstains on or is unsure of. `shifts` has the largest first."""

    found: Discovery
    unplaced: int
    shifts: list[Shift]


def drift_of(pool: Pool, predictor: Predictor, task_id: int, count: int | None = None, seed: int = 0) -> Drift:
    """Compare texts with what a model was trained on.

    Args:
        pool: the texts, such as a week of traffic.
        predictor: the model.
        task_id: which of its tasks.
        count: how many new topics to look for; None to find that out.
        seed: the same seed gives the same topics.

    Returns:
        The topics of the regions that the model cannot place, and the labels whose share has clearly moved.
    """
    rows = np.flatnonzero([bool(duplicate_key(text)) for text in pool.texts])
    task = predictor.model.config.label_set.task_names[task_id]
    answers = predictor.runtime.classify([pool.texts[row] for row in rows.tolist()], task)
    unplaced = np.array([answer.abstained or answer.score < _SURE_SCORE for answer in answers])
    regions = _strange_regions(unplaced, neighbour_graph(pool.vectors[rows], _NEIGHBOURS))
    assignments, topics = np.full(len(pool.texts), NO_TOPIC), []
    if regions:
        strange = rows[np.concatenate(regions)]
        found = topics_of(pool.take(strange), count, seed)
        if count is None and len(found.topics) < len(regions):  # regions that do not touch are not one topic
            distinct = len({duplicate_key(pool.texts[row]) for row in strange})
            found = topics_of(pool.take(strange), min(len(regions), distinct), seed)
        assignments[strange], topics = found.assignments, found.topics

    label_set = predictor.model.config.label_set
    trained = predictor.model.label_counts[label_set.rows(task_id)].round().long().tolist()
    now = Counter(str(name) for answer in answers if not answer.abstained for name in answer.labels)
    shifts = _shifts(Counter(dict(zip(label_set.tasks[task_id].names, trained, strict=True))), now)
    return Drift(Discovery(assignments, topics), int(unplaced.sum()), shifts)


def _strange_regions(unplaced: np.ndarray, graph: sparse.csr_array) -> list[np.ndarray]:
    """A lone unplaced text is noise, and a text among unplaced ones belongs with them however sure the model is."""
    around = smoothed(unplaced.astype(float), graph, steps=2, share=0.9)
    strange = np.flatnonzero(around >= _UNPLACED_NEIGHBOURS)
    _, numbers = connected_components(graph[strange][:, strange], directed=False)
    return [strange[numbers == number] for number in np.flatnonzero(np.bincount(numbers) >= _FEWEST_TEXTS)]


def _shifts(trained: Counter[str], now: Counter[str]) -> list[Shift]:
    shifts, totals = [], np.array([trained.total(), now.total()])
    for name in trained if totals.all() else ():
        counts = np.array([trained[name], now[name]])
        shares = counts / totals
        is_large = shares.max() > _MOVED_RATIO * shares.min()
        if is_large and fisher_exact([counts, totals - counts]).pvalue < _FALSE_ALARMS / len(trained):
            shifts.append(Shift(name, *shares.tolist()))
    return sorted(shifts, key=lambda shift: -abs(shift.now - shift.trained))
