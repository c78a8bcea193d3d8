"""What the words of texts add to their sentence vectors, and which words tell a group of texts from the rest."""

import re
from collections.abc import Callable, Sequence

import numpy as np
from scipy import sparse
from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS, CountVectorizer, TfidfTransformer
from sklearn.preprocessing import normalize
from sklearn.utils.extmath import randomized_svd

from hf_labelemb.curation.pool import Pool
from hf_labelemb.training.sentence_vectors import centred

_WIDTH, _WORD_WEIGHT = 128, 0.5
_FEWEST_TEXTS_FOR_WORDS = 500  # among fewer, shared words are mostly chance
_READ_CHARACTERS = 5000
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"  # Thai to Khmer, kana, Chinese
_MARKS = "\u0300-\u036f\u064b-\u065f\u0900-\u0963\u0970-\u0dff"  # accents and vowel signs, which `\w` leaves out
_UNSPACED_RUN = re.compile(f"[{_UNSPACED}]{{2,}}")
_WORD = re.compile(rf"(?:[^\W_{_UNSPACED}]|[{_MARKS}]|(?<=\w)'(?=\w))+")
_ADDRESS = re.compile(r"https?://\S+|\S+@\S+")
_CLAUSE_END = re.compile(r"[.,;:!?()\n]")
# scikit-learn's list also holds words that are what a text is about.
_SUBJECTS = {"amount", "back", "bill", "call", "fire", "interest", "name", "off", "system", "top", "up"}
_CHAT = {"did", "does", "hello", "hi", "just", "know", "like", "need", "tell", "thanks", "using", "want"}
_FILLERS = (ENGLISH_STOP_WORDS - _SUBJECTS) | _CHAT


def _plain(text: str) -> str:
    return _ADDRESS.sub(",", text[:_READ_CHARACTERS].lower().replace("’", "'"))


def _pieces(text: str, sizes: Sequence[int]) -> list[str]:
    """Scripts that do not space their words are cut at every place."""
    runs = _UNSPACED_RUN.findall(text)
    return [run[at : at + size] for run in runs for size in sizes for at in range(len(run) - size + 1)]


def _words(text: str) -> list[str]:
    return _WORD.findall(text := _plain(text)) + _pieces(text, [2])


def _phrases(text: str) -> list[str]:
    """Runs of up to three words that can stand alone: with no number, and no filler at either end."""
    found = _pieces(text := _plain(text), range(2, 8))
    for words in map(_WORD.findall, _CLAUSE_END.split(text)):
        ends = [at for at, word in enumerate(words) if len(word) > 1 and word not in _FILLERS and "'" not in word]
        for number, first in enumerate(ends):
            found += (" ".join(words[first : last + 1]) for last in ends[number : number + 3] if last < first + 3)
    return [phrase for phrase in found if not any(map(str.isdigit, phrase))]


def _counts(texts: Sequence[str], cut: Callable[[str], list[str]]) -> tuple[sparse.csr_matrix, np.ndarray]:
    """Which text has which term, [texts, terms], and the terms. A term of only one text is left out."""
    counter = CountVectorizer(analyzer=cut, binary=True, min_df=2, dtype=np.float32)
    try:
        return counter.fit_transform(texts), counter.get_feature_names_out()
    except ValueError:  # no two texts share a term
        return sparse.csr_matrix((len(texts), 0)), np.empty(0, dtype=object)


def worded_vectors(pool: Pool) -> np.ndarray:
    """The main directions of the pool's sentence vectors and of its words, which tell close topics apart."""
    vectors = pool.vectors
    if len(vectors) < _FEWEST_TEXTS_FOR_WORDS:
        return vectors
    if (counts := _counts(pool.texts, _words)[0]).shape[1] > _WIDTH:
        weights = TfidfTransformer().fit_transform(counts)
        directions, sizes, _ = randomized_svd(weights, _WIDTH, n_iter=3, random_state=0)
        vectors = np.hstack([vectors, _WORD_WEIGHT * centred(normalize(directions * sizes))])
    return normalize(vectors @ np.linalg.eigh(vectors.T @ vectors).eigenvectors[:, -_WIDTH:])


def telling_phrases(texts: Sequence[str], groups: Sequence[np.ndarray], count: int) -> list[dict[str, float]]:
    """Find the phrases that are common in each group and rare outside it.

    Args:
        texts: all the texts.
        groups: the rows of each group.
        count: the most phrases for a group.

    Returns:
        For each group its phrases, the most telling first, each with its weight.
    """
    counts, phrases = _counts(texts, _phrases)
    everywhere, found = np.asarray(counts.sum(0)).ravel(), []
    for rows in groups:
        inside = np.asarray(counts[rows].sum(0)).ravel()
        weights = (inside > 1) * inside / len(rows) * np.sqrt(inside / everywhere)
        found.append({phrases[at]: weights[at] for at in np.argsort(-weights, kind="stable")[:count] if weights[at]})
    return found
