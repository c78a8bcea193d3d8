"""The report's map: texts and labels laid out in one plane."""

import unicodedata
from dataclasses import dataclass

import numpy as np
from sklearn.manifold import TSNE
from sklearn.preprocessing import normalize

_WIDTH, _HEIGHT, _MARGIN = 1000, 680, 30
_FEWEST_TEXTS, _MOST_TEXTS, _TEXTS_PER_LABEL = 800, 1500, 10  # t-SNE takes some seconds for this many
_MOST_LABELS = 300
_CAPTION_CHARACTERS = 28
_GOLDEN_ANGLE = 137.508  # neighbouring labels get hues that are far apart, however many there are


@dataclass(frozen=True)
class Group:
    """A label with its texts. Its caption is `crowded` if it would cover another, and then shows only on hover."""

    name: str
    hue: int
    at: tuple[float, float]
    caption: str
    caption_x: float
    crowded: bool
    texts: list[tuple[int, float, float]]  # row, x, y


@dataclass(frozen=True)
class Map:
    groups: list[Group]
    untagged: list[tuple[int, float, float]]
    text_count: int
    font_size: int
    width: int = _WIDTH
    height: int = _HEIGHT


def map_of(embeddings: np.ndarray, anchors: np.ndarray, gold: np.ndarray, names: list[str]) -> Map:
    """Lay out a sample of the texts, [rows, width], and the commonest labels, [labels, width]. `gold` is a mask."""
    counts = gold.sum(0)
    labels = np.argsort(-counts, kind="stable")[:_MOST_LABELS]
    eligible = np.flatnonzero(gold[:, labels].any(1) | ~gold.any(1))
    wanted = np.clip(_TEXTS_PER_LABEL * len(labels), _FEWEST_TEXTS, _MOST_TEXTS)
    rows = np.random.default_rng(0).permutation(eligible)[:wanted]
    places = _places(embeddings[rows], anchors[labels])
    # A text with several tags takes the colour of its rarest.
    owners = np.where(gold[rows][:, labels], np.arange(len(labels)), -1).max(1)

    def texts_of(owner: int) -> list[tuple[int, float, float]]:
        return [(int(rows[at]), *places[at]) for at in np.flatnonzero(owners == owner)]

    font_size = 16 if len(labels) <= 30 else 11
    groups, taken = [], list[tuple[float, float, float]]()
    for number, (label, (x, y)) in enumerate(zip(labels, places[len(rows) :], strict=True)):
        name = names[label]
        caption = name if len(name) <= _CAPTION_CHARACTERS else name[: _CAPTION_CHARACTERS - 1] + "…"
        half = font_size * sum(1 if unicodedata.east_asian_width(one) in "WF" else 0.6 for one in caption) / 2
        middle = round(min(max(x, half), _WIDTH - half), 1)
        crowded = any(abs(middle - u) < half + reach and abs(y - v) < 1.2 * font_size for u, v, reach in taken)
        if not crowded:
            taken.append((middle, y, half))
        hue = round(210 + number * _GOLDEN_ANGLE) % 360
        groups.append(Group(name, hue, (x, y), caption, middle, crowded, texts_of(number)))
    return Map(groups, texts_of(-1), len(rows), font_size)


def _places(texts: np.ndarray, labels: np.ndarray) -> list[tuple[float, float]]:
    """Where each text, and then each label, lies on the page."""
    # Centring each kind removes the offset between them, which would gather the labels in a corner of their own.
    points = np.concatenate([normalize(unit - unit.mean(0)) for unit in (normalize(texts), normalize(labels))])
    layout = TSNE(perplexity=min(30, len(points) / 3), init="random", max_iter=500, random_state=0)
    plane = layout.fit_transform(points).astype(float)
    plane = (plane - plane.min(0)) / np.maximum(np.ptp(plane, axis=0), 1e-9)
    return [(x, y) for x, y in (_MARGIN + plane * (np.array([_WIDTH, _HEIGHT]) - 2 * _MARGIN)).round(1).tolist()]
