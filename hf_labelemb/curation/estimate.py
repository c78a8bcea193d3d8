"""How good the guesses are so far, judged on randomly drawn rows that took no part in making them."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy.stats import binomtest

from hf_labelemb.curation.guesser import Guesser
from hf_labelemb.curation.targets import as_list
from hf_labelemb.data.examples import Target

FEWEST_DRAWN_ROWS = 10


@dataclass(frozen=True)
class Estimate:
    """`accuracy` on `rows` random rows, with its 95% interval. It was `earlier` before the last `recent` labels."""

    accuracy: float
    low: float
    high: float
    rows: int
    earlier: float
    recent: int


def estimate_of(
    vectors: np.ndarray, drawn: Mapping[int, Target], now: Guesser, earlier: Guesser, recent: int
) -> Estimate | None:
    """Score two guessers. For tags, a guess is right if it has exactly the right ones.

    Args:
        vectors: of a pool, [texts, width].
        drawn: the labels of the random rows, by row. Neither guesser has seen them.
        now: fitted on all the other labels.
        earlier: fitted without the latest of those.
        recent: how many labels it lacks.

    Returns:
        The estimate, or None while there are too few random rows for one.
    """
    if (rows := len(drawn)) < FEWEST_DRAWN_ROWS:
        return None

    def right(guesser: Guesser) -> int:
        pairs = zip(guesser.guesses(vectors[list(drawn)]), drawn.values(), strict=True)
        return sum({*as_list(guess)} == {*as_list(target)} for guess, target in pairs)

    test = binomtest(right(now), rows)
    low, high = test.proportion_ci(method="wilson")
    return Estimate(test.k / rows, float(low), float(high), rows, right(earlier) / rows, recent)
