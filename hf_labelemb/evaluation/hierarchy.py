"""Scores that give credit for the right part of a path."""

from collections import Counter

import numpy as np

from hf_labelemb.evaluation.scores import f1_of
from hf_labelemb.models.decisions import BatchPredictions


def hierarchical_scores(gold: np.ndarray, predictions: BatchPredictions) -> dict[str, float]:
    """Micro precision, recall and F1 over labels together with all their ancestors, and accuracy at the top level.

    `gold` holds label positions [N], or for tags a mask [N, K]. An answer that falls back to a parent counts as such.
    """
    task = predictions.task
    rows: Counter[tuple[tuple, tuple]]  # of true nodes and predicted ones
    if predictions.tags is None:
        rows = Counter(
            ((one,), (other,)) for one, other in zip(gold.tolist(), predictions.best[1].tolist(), strict=True)
        )
    else:
        masks = zip(gold, predictions.tags.cpu().numpy(), strict=True)
        rows = Counter((tuple(np.flatnonzero(one)), tuple(np.flatnonzero(other))) for one, other in masks)
    hits = predicted = actual = same_top = 0
    for sides, count in rows.items():
        true, said = ({step for node in side for step in task.path(task.nodes[node])} for side in sides)
        hits += count * len(true & said)
        predicted += count * len(said)
        actual += count * len(true)
        same_top += count * all(node in task.parents for node in true ^ said)
    return {
        "hierarchical_precision": hits / max(predicted, 1),
        "hierarchical_recall": hits / max(actual, 1),
        "hierarchical_f1": float(f1_of(hits, predicted, actual)),
        "top_level_accuracy": same_top / len(gold),
    }
