"""Groups of like texts: k-means on vectors that are smoothed over their neighbours, and a vote among its runs."""

import warnings

import numpy as np
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import silhouette_score
from sklearn.preprocessing import OneHotEncoder, normalize

from hf_labelemb.training.neighbours import neighbour_graph, smoothed

_NEIGHBOURS, _FEWEST_NEIGHBOURS, _SMOOTHING_STEPS = 10, 2, 5
_RUNS = 32
_NEARLY_BEST = 0.95  # beyond the natural count, splitting a group still gains a little
_MOST_TOPICS, _FEWEST_TEXTS_PER_TOPIC, _COUNTS_TRIED, _JUDGED_TEXTS = 300, 8, 20, 4000


def clusters_of(vectors: np.ndarray, count: int | None, seed: int) -> np.ndarray:
    """Group vectors.

    Args:
        vectors: of length 1, [rows, width].
        count: how many groups, at most the number of rows; None to find that out.
        seed: the same seed gives the same groups.

    Returns:
        A group's number for each row.
    """
    # Smoothing over more rows than a group has would run the groups together.
    room = len(vectors) // (3 * count) if count else int(np.sqrt(len(vectors)) / 2)
    graph = neighbour_graph(vectors, int(np.clip(room, _FEWEST_NEIGHBOURS, _NEIGHBOURS)))
    smooth = normalize(smoothed(vectors, graph, min(room, _SMOOTHING_STEPS), share=1))
    count = count or _natural_count(vectors, smooth, seed)
    # Each run joins and splits a few groups wrongly, but seldom the same ones as another run.
    runs = np.column_stack([_k_means(smooth, count, seed * _RUNS + run) for run in range(_RUNS)])
    return _k_means(OneHotEncoder(dtype=np.float32).fit_transform(runs), count, seed, starts=3)


def _k_means(vectors: np.ndarray, count: int, seed: int, starts: int = 1) -> np.ndarray:
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # fewer distinct rows than groups
        return KMeans(count, n_init=starts, random_state=seed).fit_predict(vectors)


def _natural_count(vectors: np.ndarray, smooth: np.ndarray, seed: int) -> int:
    """The fewest groups that lie well apart. Smoothing makes clumps of its own, so the plain vectors judge."""
    most = min(len(vectors) // _FEWEST_TEXTS_PER_TOPIC, _MOST_TOPICS)
    if most < 2:
        return 1

    def separation(count: int) -> float:
        groups = _k_means(smooth, count, seed)[:_JUDGED_TEXTS]
        return silhouette_score(vectors[:_JUDGED_TEXTS], groups, metric="cosine") if np.ptp(groups) else -1

    counts = np.unique(np.geomspace(2, most, _COUNTS_TRIED).round().astype(int))
    separations = np.array([separation(count) for count in counts])
    return int(counts[np.argmax(separations >= _NEARLY_BEST * separations.max())])
