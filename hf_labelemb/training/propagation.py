"""Labelling texts from their sentence vectors, given the labels' words and any labelled rows.

    1. Anchors. A kernel ridge regression from the names and the labelled rows gives each text a first guess.
    2. Rounds. Guesses are averaged over each text's neighbours. A linear discriminant, fitted to them, learns which
       directions set the labels apart in this pool. Its logits, plus the anchors', are the next guess.
    3. Strays. A text whose neighbourhood is far from every anchor belongs to no label, and takes no part in step 2.

No step assumes that labels are equally common, and each is linear in the number of texts.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg, sparse
from scipy.special import expit, softmax
from sklearn.preprocessing import normalize

from hf_labelemb.training.neighbours import neighbour_graph, smoothed
from hf_labelemb.training.sentence_vectors import centred

_MOST_ANCHOR_ROWS = 3000  # the regression is cubic in them
_CHUNK = 4096  # texts compared with the anchors at once
_RIDGE = 0.3
_SHRINKAGE = 0.5  # of the discriminant's covariance toward a sphere
_TOP_LOGIT = 10.0  # how far a text's best label lies above its mean label, on average
_ROUNDS = 8
_ANCHOR_WEIGHT = {False: 0.15, True: 0.7}  # beside the discriminant, by whether there are labelled rows
_NEIGHBOURS_SHARE = 0.7
# A stray's cosine to its nearest anchor is under this share of a well-fitting text's, and at least this much lower.
_STRAY_RATIO, _STRAY_GAP, _STRAY_RAMP = 0.55, 0.25, 0.1


@dataclass(frozen=True, eq=False)
class Space:
    """The sentence vectors of all texts, labelled or not, [texts, width], and what follows from them alone."""

    embedded: np.ndarray

    @cached_property
    def vectors(self) -> np.ndarray:
        return centred(self.embedded)

    @cached_property
    def graph(self) -> sparse.csr_array:
        return neighbour_graph(self.vectors)

    @cached_property
    def smooth_vectors(self) -> np.ndarray:
        return normalize(smoothed(self.vectors, self.graph, steps=2))


@dataclass(frozen=True)
class Seeds:
    """What is known of one task's K labels."""

    names: np.ndarray  # the sentence vector of each label's words, [K, width]; zeros for a label that has none
    rows: np.ndarray  # the labelled texts' places in the space, [N]
    targets: np.ndarray  # their labels as zeros and ones, [N, K]
    weights: np.ndarray  # [N]

    @cached_property
    def named(self) -> np.ndarray:
        return np.flatnonzero(self.names.any(1))

    def thinned(self, count: int) -> "Seeds":
        """With about `count` rows at most. Rare labels keep theirs longest."""
        if len(self.rows) <= count:
            return self
        order = np.random.default_rng(0).permutation(len(self.rows))
        targets = np.c_[self.targets[order], ~self.targets[order].any(1)]  # "no tags" is kept like a label
        ranks = np.where(targets, targets.cumsum(0), np.inf).min(1)
        kept = order[np.argsort(ranks, kind="stable")[:count]]
        return Seeds(self.names, self.rows[kept], self.targets[kept], self.weights[kept])


def label_probabilities(space: Space, seeds: Seeds, belonging: np.ndarray) -> np.ndarray:
    """The probability of each label for each text, [texts, K].

    Args:
        space: the texts.
        seeds: the labels' words and rows.
        belonging: from `belonging_of`.
    """

    def agreed(logits: np.ndarray) -> np.ndarray:
        guesses = softmax(logits, axis=1)
        for _ in range(2):
            guesses[seeds.rows] = seeds.targets
            guesses = smoothed(guesses, space.graph, share=_NEIGHBOURS_SHARE)
        guesses[seeds.rows] = seeds.targets
        return normalize(guesses**2, norm="l1")

    anchored, weight = _scaled(_anchor_scores(space, seeds)), _ANCHOR_WEIGHT[bool(len(seeds.rows))]
    probabilities, scatter = agreed(anchored), (space.vectors.T * belonging) @ space.vectors
    for _ in range(_ROUNDS):
        logits = _discriminant_logits(space.vectors, probabilities * belonging[:, None], scatter)
        probabilities = agreed(_scaled(logits) + weight * anchored)
    return probabilities


def tag_probabilities(space: Space, seeds: Seeds) -> np.ndarray:
    """The probability of each tag for each text, [texts, K]."""
    scores = _anchor_scores(space, seeds)
    # Few rows give scores of no fixed size, so a tag applies from part of the way between its usual and top scores.
    usual, top = np.quantile(scores, [0.3, 0.995], axis=0)
    lead = np.maximum(top - usual, np.median(top - usual) + 1e-9)  # a tag that nothing fits gets no texts
    return expit(12 * ((scores - usual) / lead - 0.55)).astype(np.float32)


def belonging_of(space: Space, seeds: Seeds) -> np.ndarray:
    """For each text, from 0 for a stray that fits no label to 1 for a text that fits some, [texts]."""
    seeds = seeds.thinned(_MOST_ANCHOR_ROWS)
    anchors = np.vstack([seeds.names[seeds.named], space.embedded[seeds.rows]])
    # A labelled row is judged by the other anchors, as a new text would be.
    nearest = _by_chunk(space.embedded, anchors, lambda cosines: np.where(cosines > 0.9999, 0, cosines).max(1))
    nearest = smoothed(nearest, space.graph, steps=6, share=_NEIGHBOURS_SHARE)
    fitting = max(np.quantile(nearest, 0.9), np.median(nearest[seeds.rows]) if len(seeds.rows) else 0)
    limit = min(_STRAY_RATIO * fitting, fitting - _STRAY_GAP)
    belonging = np.clip(0.5 + (nearest - limit) / _STRAY_RAMP, 0, 1).astype(np.float32)
    belonging[seeds.rows] = 1
    return belonging


def _anchor_scores(space: Space, seeds: Seeds) -> np.ndarray:
    """How well each text fits each label's words and rows, [texts, K]."""
    names = np.zeros_like(seeds.names)
    if len(seeds.named):  # what all names share says only that they are names
        words = seeds.names[seeds.named]
        names[seeds.named] = centred(words, words if len(words) > 1 else space.embedded)
    if not len(seeds.rows):
        return space.smooth_vectors @ names.T
    seeds = seeds.thinned(_MOST_ANCHOR_ROWS)
    anchors = np.vstack([space.smooth_vectors[seeds.rows], names[seeds.named]])
    targets = np.vstack([seeds.targets, np.eye(len(names), dtype=np.float32)[seeds.named]])
    ridge = _RIDGE / np.r_[seeds.weights, np.ones(len(seeds.named))]
    kernel = np.exp(anchors @ anchors.T - 1) + np.diag(ridge)
    coefficients = linalg.solve(kernel, targets, assume_a="pos").astype(np.float32)
    return _by_chunk(space.smooth_vectors, anchors, lambda cosines: np.exp(cosines - 1) @ coefficients)


def _discriminant_logits(vectors: np.ndarray, memberships: np.ndarray, scatter: np.ndarray) -> np.ndarray:
    """Linear discriminant analysis with soft `memberships` [texts, K]. `scatter` sums the members' outer products."""
    sizes = memberships.sum(0) + 1e-3
    means = memberships.T @ vectors / sizes[:, None]
    within = (scatter - (means.T * sizes) @ means) / sizes.sum()
    sphere = (np.trace(within) / len(within) + 1e-6) * np.eye(len(within), dtype=np.float32)
    directions = np.linalg.solve((1 - _SHRINKAGE) * within + _SHRINKAGE * sphere, means.T)
    return vectors @ directions - (means * directions.T).sum(1) / 2


def _scaled(scores: np.ndarray) -> np.ndarray:
    scores = scores - scores.mean(1, keepdims=True)
    return scores * (_TOP_LOGIT / max(float(scores.max(1).mean()), 1e-9))


def _by_chunk(vectors: np.ndarray, anchors: np.ndarray, reduce: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """`reduce` of the cosines between texts and anchors, which are never all held at once."""
    return np.concatenate(
        [reduce(vectors[first : first + _CHUNK] @ anchors.T) for first in range(0, len(vectors), _CHUNK)]
    )
