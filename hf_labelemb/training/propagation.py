"""Labelling texts from their sentence vectors, given the labels' words and any labelled rows.

    1. Anchors. A kernel ridge regression from the names and the labelled rows gives each text a first guess.
    2. Rounds. Guesses are averaged over each text's neighbours. A linear discriminant, fitted to them, learns which
       directions set the labels apart in this pool. Its logits, plus the anchors', are the next guess.
    3. Strays. A text whose neighbourhood is far from every anchor belongs to no label, and takes no part in step 2.
    4. Absent labels. A label whose texts turn out to be unlike its name is taken out, and the rest start again.
    5. Sizes. Labels are not assumed to be equally common. Step 2 is repeated once their sizes are known. Uneven sizes
       become a prior, or a rare label would eat into a common one. Nearly even ones are evened out, since what
       difference is left is more likely the teacher's than the pool's.

Each step is linear in the number of texts.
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
_ROUNDS, _SINKHORN_STEPS = 6, 20
_PRIOR_WEIGHT = 0.5  # of the labels' sizes in an uneven pool
_BEST_TEXTS = 20  # of a name, which show how well it can fit
# How much the labels' sizes may vary, relative to their mean, to be evened out fully, and at all. By whether there are
# labelled rows: names alone make an even pool look less even.
_EVEN_SPREADS = {False: (0.2, 0.4), True: (0.15, 0.3)}
_NEIGHBOURS_SHARE = 0.7
# A stray's cosine to its nearest anchor is under this share of a well-fitting text's, and at least this much lower.
_STRAY_RATIO, _STRAY_GAP, _STRAY_RAMP = 0.55, 0.25, 0.1
# An absent label's cosine to the texts that it took is under this, and under this share of the usual label's.
_ABSENT_COSINE, _ABSENT_RATIO = 0.13, 0.4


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


@dataclass(frozen=True)
class Nearness:
    """How near the texts lie to a task's anchors."""

    belonging: np.ndarray  # [texts]; from 0 for a stray, which fits no label, to 1
    good_cosine: float  # between a text that fits well and its nearest anchor


def nearness_of(space: Space, seeds: Seeds) -> Nearness:
    """Judge each text by the cosines between the texts around it and their nearest anchors."""
    some = seeds.thinned(_MOST_ANCHOR_ROWS)
    anchors = np.vstack([seeds.names[seeds.named], space.embedded[some.rows]])
    # A labelled row is judged by the other anchors, as a new text would be.
    nearest = _by_chunk(space.embedded, anchors, lambda cosines: np.where(cosines > 0.9999, 0, cosines).max(1))
    nearest = smoothed(nearest, space.graph, steps=6, share=_NEIGHBOURS_SHARE)
    good = float(max(np.quantile(nearest, 0.9), np.median(nearest[seeds.rows]) if len(seeds.rows) else 0))
    limit = min(_STRAY_RATIO * good, good - _STRAY_GAP)
    belonging = np.clip(0.5 + (nearest - limit) / _STRAY_RAMP, 0, 1).astype(np.float32)
    belonging[seeds.rows] = 1
    return Nearness(belonging, good)


def label_probabilities(space: Space, seeds: Seeds, nearness: Nearness) -> np.ndarray:
    """The probability of each label for each text, [texts, K]."""
    belonging, anchored = nearness.belonging, _scaled(_anchor_scores(space, seeds))
    scatter = (space.vectors.T * belonging) @ space.vectors
    # The name of an intent is nearly one of its texts, and worth holding to. That of a broad topic is only a hint.
    anchor_weight = nearness.good_cosine**2

    def agreed(logits: np.ndarray) -> np.ndarray:
        guesses = softmax(logits, axis=1)
        guesses[seeds.rows] = seeds.targets
        guesses = smoothed(guesses, space.graph, share=_NEIGHBOURS_SHARE)
        guesses[seeds.rows] = seeds.targets
        return normalize(guesses**2, norm="l1")

    def refined(evenness: float, prior_weight: float) -> np.ndarray:
        probabilities = agreed(_evened(anchored, belonging, evenness))
        for _ in range(_ROUNDS):
            memberships = probabilities * belonging[:, None]
            logits = _scaled(_discriminant_logits(space.vectors, memberships, scatter)) + anchor_weight * anchored
            logits += prior_weight * np.log1p(memberships.sum(0))
            probabilities = agreed(_evened(logits, belonging, evenness))
        return probabilities

    found = refined(0, 0)
    if (is_absent := _absent_labels(space, seeds, found * belonging[:, None])).any():
        others = Seeds(seeds.names[~is_absent], seeds.rows, seeds.targets[:, ~is_absent], seeds.weights)
        found[:, is_absent], found[:, ~is_absent] = 0, label_probabilities(space, others, nearness)
        return found
    sizes = belonging @ found
    evenness = float(np.interp(sizes.std() / sizes.mean(), _EVEN_SPREADS[bool(len(seeds.rows))], (1, 0)))
    return refined(evenness, _PRIOR_WEIGHT * (1 - evenness))


def tag_probabilities(space: Space, seeds: Seeds) -> np.ndarray:
    """The probability of each tag for each text, [texts, K]."""
    scores = _anchor_scores(space, seeds)
    # Few rows give scores of no fixed size, so a tag applies from part of the way between its usual and top scores.
    usual, top = np.quantile(scores, [0.3, 0.995], axis=0)
    lead = np.maximum(top - usual, np.median(top - usual) + 1e-9)  # a tag that nothing fits gets no texts
    return expit(12 * ((scores - usual) / lead - 0.55)).astype(np.float32)


def _absent_labels(space: Space, seeds: Seeds, memberships: np.ndarray) -> np.ndarray:
    """Which labels have no rows, and have only taken over texts that are unlike their names, [K].

    A label such as `other` is unlike its texts too, so one that has more than an even share is kept.
    """
    likeness, sizes = (normalize(memberships.T @ space.vectors) * seeds.names).sum(1), memberships.sum(0)
    is_unlike = likeness < min(_ABSENT_COSINE, _ABSENT_RATIO * np.median(likeness))
    is_absent = is_unlike & (sizes < sizes.mean()) & ~seeds.targets.any(0)
    return is_absent & ((~is_absent).sum() >= 2)


def _evened(logits: np.ndarray, belonging: np.ndarray, evenness: float) -> np.ndarray:
    """With an offset for each label that takes its share of the texts toward the others', fully if `evenness` is 1."""
    if not evenness:
        return logits
    guesses = softmax(logits, axis=1) + 1e-9
    wanted, factors = (belonging @ guesses) ** (1 - evenness), np.ones(logits.shape[1], np.float32)
    wanted *= belonging.sum() / wanted.sum()
    for _ in range(_SINKHORN_STEPS):
        factors = wanted / ((belonging / (guesses @ factors)) @ guesses)
    return logits + np.log(factors)


def _anchor_scores(space: Space, seeds: Seeds) -> np.ndarray:
    """How well each text fits each label's words and rows, [texts, K]."""
    names = np.zeros_like(seeds.names)
    if len(seeds.named):  # what all names share says only that they are names
        words = seeds.names[seeds.named]
        names[seeds.named] = centred(words, words if len(words) > 1 else space.embedded)
    if not len(seeds.rows):
        cosines = space.smooth_vectors @ names.T
        best = np.sort(cosines, axis=0)[-_BEST_TEXTS:].mean(0)
        return cosines / np.sqrt(best.clip(min=0.05))  # or a name that is worded like the texts would take too many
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
