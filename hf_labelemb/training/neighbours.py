"""A graph that links each text to its nearest ones, and smoothing over it."""

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import normalize
from usearch.index import Index

_EXACT_ROWS = 15_000  # up to here, comparing every pair is quicker than building an index


def nearest_neighbours(vectors: np.ndarray, count: int = 15) -> tuple[np.ndarray, np.ndarray]:
    """Find each row's nearest other rows: exactly in a small pool, and through an HNSW index in a large one.

    Args:
        vectors: of length 1, [rows, width].
        count: the neighbours of each row; fewer if there are not so many other rows.

    Returns:
        The positions of the neighbours, nearest first, and their cosines to the row. Both are [rows, count].
    """
    count = min(count, len(vectors) - 1)
    if count < 1:
        return np.empty((len(vectors), 0), dtype=int), np.empty((len(vectors), 0), dtype=np.float32)
    if len(vectors) <= _EXACT_ROWS:
        distances, found = NearestNeighbors(n_neighbors=count, algorithm="brute").fit(vectors).kneighbors()
        return found, (1 - distances**2 / 2).astype(np.float32)
    rows = np.arange(len(vectors))
    index = Index(ndim=vectors.shape[1], metric="cos", dtype="i8")
    index.add(rows, vectors, threads=1)  # several threads would build another graph each time
    matches: Any = index.search(vectors, count + 1)
    # Among many copies of one text, the search may return too few rows, or miss the row itself.
    is_other = (np.arange(count + 1) < matches.counts[:, None]) & (matches.keys != rows[:, None])
    kept = np.argsort(~is_other, axis=1, kind="stable")[:, :count]
    found = np.where(is_other, matches.keys.astype(int), rows[:, None])
    cosines = np.where(is_other, 1 - matches.distances, 0)
    return np.take_along_axis(found, kept, 1), np.take_along_axis(cosines, kept, 1)


def neighbour_graph(vectors: np.ndarray, count: int = 15) -> sparse.csr_array:
    """Link each row to its nearest rows, and those back to it. A link counts double if both rows chose it.

    Args:
        vectors: of length 1, [rows, width].
        count: the neighbours that each row chooses.

    Returns:
        Weights [rows, rows] that add up to 1 in each row, so that `graph @ values` is a mean over neighbours.
    """
    found, _ = nearest_neighbours(vectors, count)
    if not found.size:
        return sparse.eye_array(len(vectors), dtype=np.float32, format="csr")
    choosers = np.arange(len(vectors)).repeat(found.shape[1])
    links = sparse.csr_array((np.ones(found.size, np.float32), (choosers, found.ravel())), shape=(len(vectors),) * 2)
    return normalize(links + links.T, norm="l1")


def smoothed(values: np.ndarray, graph: sparse.csr_array, steps: int = 1, share: float = 0.5) -> np.ndarray:
    """Move each row's values toward the mean of its neighbours'.

    Args:
        values: such as vectors or probabilities, [rows, columns].
        graph: from `neighbour_graph`.
        steps: how many times to do it.
        share: how far each step goes, from 0 to 1.

    Returns:
        The new values, [rows, columns].
    """
    for _ in range(steps):
        values = (1 - share) * values + share * (graph @ values)
    return values
