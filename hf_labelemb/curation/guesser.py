"""A model that learns from a few labelled rows in a moment: kernel ridge regression on sentence vectors."""

from collections.abc import Mapping

import numpy as np
from scipy.linalg import solve

from hf_labelemb.curation.targets import flags_of, names_in
from hf_labelemb.data.examples import Target

TAG_THRESHOLD = 0.5
_SHARPNESS = 3.0
_RIDGE, _NAME_RIDGE = 0.1, 1.0  # a label's name is trusted less than a labelled text


def likeness(cosines: np.ndarray, sharpness: float = _SHARPNESS) -> np.ndarray:
    """A Gaussian kernel: 1 for the same text, and near 0 for unrelated ones."""
    return np.exp(sharpness * (cosines - 1))


class Guesser:
    """Scores near 1 for a label that applies, and near 0 for one that does not or for a text unlike any it knows.

    Args:
        vectors: of a pool, [texts, width].
        targets: the label or tags of some rows of the pool, by row.
        named: by label, the vector of its name. So a label can be guessed before it has a row.
        tags: whether a text may have any number of labels.
        most_rows: more labelled rows than this are thinned out, as fitting takes the cube of their number.
    """

    def __init__(
        self,
        vectors: np.ndarray,
        targets: Mapping[int, Target],
        named: Mapping[str, np.ndarray],
        tags: bool,
        most_rows: int = 3000,
    ) -> None:
        self.names, self.tags = names_in([*named, *targets.values()]), tags
        rows, flags = np.array(list(targets), dtype=int), flags_of(list(targets.values()), self.names)
        self.row_counts = flags.sum(0)
        if len(rows) > most_rows:
            # Rare labels keep all their rows, and common ones share the rest of the room.
            rarity = (flags / self.row_counts.clip(1)).max(1, initial=1 / len(rows))
            kept = np.argsort(np.random.default_rng(0).random(len(rows)) / rarity)[:most_rows]
            rows, flags = rows[kept], flags[kept]
        self.known = np.vstack([vectors[rows], *named.values()])
        ridge = np.array([_RIDGE, _NAME_RIDGE], np.float32).repeat([len(rows), len(named)])
        flags = np.vstack([flags, flags_of(list(named), self.names)])
        self.weights = solve(likeness(self.known @ self.known.T) + np.diag(ridge), flags, assume_a="pos")

    def scores(self, vectors: np.ndarray) -> np.ndarray:
        """[texts, names]."""
        return likeness(vectors @ self.known.T) @ self.weights

    def guesses(self, vectors: np.ndarray) -> list[Target]:
        """The best label of each text, or its tags; None while no label is known."""
        if not self.names:
            return [None] * len(vectors)
        if self.tags:
            return [[self.names[at] for at in np.flatnonzero(row >= TAG_THRESHOLD)] for row in self.scores(vectors)]
        return [self.names[best] for best in self.scores(vectors).argmax(1)]

    def doubts(self, vectors: np.ndarray) -> np.ndarray:
        """For each text, from 0 where the guess is clear to 1 where it is a toss-up."""
        scores = np.pad(self.scores(vectors), ((0, 0), (0, max(0, 2 - len(self.names)))))
        if self.tags:
            margins = 2 * np.abs(scores - TAG_THRESHOLD).min(1)
        else:
            margins = np.ptp(np.partition(scores, -2, axis=1)[:, -2:], axis=1)
        return (1 - margins).clip(0, 1)
