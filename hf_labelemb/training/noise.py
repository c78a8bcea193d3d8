"""Mess for training texts, so that a model learns to look past typos and past words that it has never seen."""

import copy
import random
import string
from zlib import crc32

import numpy as np
import torch
from torch import Tensor

from hf_labelemb.models.packed import Packed
from hf_labelemb.runtime.tokenizing import PackingTokenizer
from hf_labelemb.training.settings import Settings

_CODE_CHARACTERS = string.ascii_letters + 3 * string.digits + string.punctuation.replace(">", "") + 8 * " "
_MOST_STRAY_TOKENS = 24  # after a text; half as many go before it
_MANY_WORDS = 10_000  # among fewer, a random word would too often be one that tells a label
_POOLED_TOKENS = 20_000
_CHARACTERS_PER_TYPO, _MOST_TYPOS = 30, 6


def mistyped(text: str, chance: random.Random) -> str:
    """With a few letters inside words swapped, dropped, added or replaced by others of the text."""
    for _ in range(min(len(text) // _CHARACTERS_PER_TYPO + 2, _MOST_TYPOS) if len(text) > 6 else 0):
        at = chance.randrange(1, max(2, len(text) - 2))
        if text[at - 1 : at + 2].isalpha():
            one, next_one, other = text[at], text[at + 1 : at + 2], chance.choice(text).strip()
            slips = (next_one + one, next_one + one, next_one, other + next_one, one + other + next_one)
            text = text[:at] + chance.choice(slips) + text[at + 2 :]
    return text


class Noise:
    """Mistypes some of a batch's texts, and puts stray tokens around some: random words, or the pieces of codes.

    Args:
        texts: the training texts, by row.
        tokenize: the model's tokenizer.
        settings: `typo_share` and `stray_share` are the shares of texts that get each kind of mess.
    """

    def __init__(self, texts: list[str], tokenize: PackingTokenizer, settings: Settings) -> None:
        self.texts, self.tokenize = texts, tokenize
        self.typo_share, self.stray_share = settings.typo_share, settings.stray_share
        chance, vocabulary = random.Random(0), tokenize.tokenizer.get_vocab()
        codes = tokenize(["".join(chance.choices(_CODE_CHARACTERS, k=50)) for _ in range(_POOLED_TOKENS // 50)]).ids
        pools = [np.resize(codes.numpy(), _POOLED_TOKENS)]
        words = sorted(number for token, number in vocabulary.items() if len(token) > 1 and token[-1].isalpha())
        if len(words) >= _MANY_WORDS:
            # A vocabulary lists common words first, and Zipf's law says how common they are.
            pools.append(
                np.array(chance.choices(words, (1 / (100 + np.arange(len(words)))).tolist(), k=_POOLED_TOKENS))
            )
        self.pools = np.stack(pools)

    def with_more(self, texts: list[str]) -> "Noise":
        """The same mess, for a data set that has these texts after its own."""
        longer = copy.copy(self)
        longer.texts = self.texts + texts
        return longer

    def __call__(self, rows: Tensor) -> Packed:
        """The tokens of these rows. The rows seed the mess, so a resumed run meets the same."""
        seed = crc32(rows.numpy().tobytes())
        chance, draw = random.Random(seed), np.random.default_rng(seed)
        texts = [self.texts[row] for row in rows.tolist()]
        tokens = self.tokenize(
            [mistyped(text, chance) if chance.random() < self.typo_share else text for text in texts]
        )
        has_strays = draw.random(len(rows)) < self.stray_share
        before, after = (
            torch.from_numpy(draw.integers(most + 1, size=len(rows)) * has_strays)
            for most in (_MOST_STRAY_TOKENS // 2, _MOST_STRAY_TOKENS)
        )
        lengths = tokens.lengths + before + after
        kinds = np.repeat(draw.integers(len(self.pools), size=len(rows)), lengths.numpy())
        messy = Packed(torch.from_numpy(self.pools[kinds, draw.integers(_POOLED_TOKENS, size=len(kinds))]), lengths)
        messy.ids[(messy.starts + before)[tokens.segment_ids] + tokens.positions] = tokens.ids
        return messy
