"""Texts with their sentence vectors, which are kept so that the next round need not read the texts again."""

import hashlib
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path

import numpy as np
from huggingface_hub import constants

from hf_labelemb.models.errors import InputError
from hf_labelemb.persistence.atomic import output_file
from hf_labelemb.training.sentence_vectors import SentenceEncoder, centred

logger = logging.getLogger(__name__)

_FEWEST_CACHED_TEXTS, _CACHED_POOLS = 1000, 4
_IGNORED_MARKS = str.maketrans("", "", ".,!?'’。、")


def duplicate_key(text: str) -> str:
    """The form in which texts that differ only in case, spacing or sentence marks are one. Empty for a blank text."""
    return " ".join(text.casefold().translate(_IGNORED_MARKS).split())


def rows_of(wanted: Sequence[str], texts: Sequence[str]) -> tuple[list[str], list[int]]:
    """Find texts again, also if a spreadsheet has trimmed them or put an apostrophe in front.

    Args:
        wanted: the texts to find.
        texts: where to look.

    Returns:
        `texts` followed by the wanted ones that they lack, and the row of each wanted text in that list.
    """
    texts, rows = list(texts), {duplicate_key(text): row for row, text in enumerate(texts)}
    for text in wanted:
        if rows.setdefault(duplicate_key(text), len(texts)) == len(texts):
            texts.append(text)
    return texts, [rows[duplicate_key(text)] for text in wanted]


@dataclass(frozen=True, eq=False)
class Pool:
    """`embedded` holds what `embed` gives for each of `texts`."""

    texts: Sequence[str]
    embedded: np.ndarray
    embed: Callable[[Sequence[str]], np.ndarray]

    @classmethod
    def of(cls, texts: Sequence[str], encoder: str | None = None, on_disk: bool = False) -> "Pool":
        """Embed texts, unless they are those of the last call.

        Args:
            texts: the texts, of which some must not be blank.
            encoder: a Hub model or a folder. By default an English or a multilingual MiniLM, as the texts need.
            on_disk: whether to keep the vectors in the Hugging Face assets cache, for another process.

        Returns:
            The pool.
        """
        if not any(map(duplicate_key, texts)):
            raise InputError("There are no texts, or every text is empty. Check which column holds the text.")
        return _pool(tuple(texts), encoder and str(encoder), on_disk)

    @cached_property
    def vectors(self) -> np.ndarray:
        """Of length 1, without what all the texts share, [texts, width]."""
        return centred(self.embedded)

    def vectors_of(self, others: Sequence[str]) -> np.ndarray:
        """Other texts, such as the names of labels, among `vectors`."""
        return centred(self.embed(others), self.embedded) if others else self.vectors[:0]

    def take(self, rows: np.ndarray) -> "Pool":
        """The pool of only these rows."""
        return Pool([self.texts[row] for row in rows], self.embedded[rows], self.embed)

    def sample(self, count: int, chance: np.random.Generator, without: Sequence[int] = ()) -> np.ndarray:
        """Up to `count` random rows. None is blank, or a duplicate of another or of a row in `without`."""
        seen, rows = {"", *(duplicate_key(self.texts[row]) for row in without)}, list[int]()
        for row in chance.permutation(len(self.texts)):
            if len(rows) == count:
                break
            if (key := duplicate_key(self.texts[row])) not in seen:
                seen.add(key)
                rows.append(row)
        return np.array(rows, dtype=int)


@lru_cache(maxsize=1)
def _pool(texts: tuple[str, ...], encoder: str | None, on_disk: bool) -> Pool:
    embed = SentenceEncoder(encoder, texts)
    return Pool(texts, _cached(embed, texts) if on_disk and len(texts) >= _FEWEST_CACHED_TEXTS else embed(texts), embed)


def _cached(embed: SentenceEncoder, texts: Sequence[str]) -> np.ndarray:
    # One text's vector stands for the encoder, whose weights may change under the same name.
    key = hashlib.sha256(embed(["a"]).tobytes() + "\0".join(texts).encode()).hexdigest()
    path = Path(constants.HF_ASSETS_CACHE) / "hf_labelemb" / f"{key}.npy"
    if path.exists():
        return np.load(path)
    vectors = embed(texts)
    try:
        with output_file(path, overwrite=True) as file:
            np.save(file, vectors)
        for old in sorted(path.parent.glob("*.npy"), key=lambda one: one.stat().st_mtime)[:-_CACHED_POOLS]:
            old.unlink()
    except (InputError, OSError) as error:
        logger.warning(f"The next run will read the texts again, as their vectors cannot be kept. {error}")
    return vectors
