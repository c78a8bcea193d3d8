"""Tokenizers: adapted from a pretrained model, or made from a list of words."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors
from torch import Tensor
from transformers import PreTrainedTokenizerFast

from hf_labelemb.models.errors import InputError
from hf_labelemb.runtime.normalizing import straightened, tidy_characters

PAD, UNKNOWN = "[PAD]", "[UNK]"
_SPELLED_LETTERS = 16  # of a token
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_MAX_WORDS = 100_000
_SAMPLED_ROWS = 200_000


def without_markers(backend: Tokenizer, pad_token: str | None, unk_token: str | None, lowercase: bool = False) -> Any:
    """A tokenizer that never adds special tokens or truncates: models cut windows and add markers themselves."""
    tidy_characters(backend, lowercase)
    backend.post_processor = processors.TemplateProcessing(single="$A", pair="$A $B:1")
    backend.no_truncation()
    backend.no_padding()
    return PreTrainedTokenizerFast(
        tokenizer_object=backend,
        pad_token=pad_token,
        unk_token=unk_token,
        model_input_names=["input_ids", "attention_mask"],
    )


def _backend(words: Iterable[str], lowercase: bool) -> Tokenizer:
    vocabulary = {word: number for number, word in enumerate(dict.fromkeys([PAD, UNKNOWN, *words]))}
    backend = Tokenizer(models.WordPiece(vocabulary, unk_token=UNKNOWN))
    backend.normalizer = normalizers.BertNormalizer(lowercase=lowercase)
    backend.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    return backend


def word_tokenizer(words: Iterable[str], lowercase: bool = True) -> Any:
    return without_markers(_backend(words, lowercase), PAD, UNKNOWN)


def learn_tokenizer(texts: list[str], min_rows: int) -> Any:
    """Keep the words that `min_rows` different texts share, and spell the rest out in characters that as many do.

    The vocabulary is saved with the model, so it takes nothing that holds a digit, no part of an email or web address,
    and no word that is written like a name: a row counts toward a word only where it has that word in lower case.
    """
    backend, word_rows, character_rows = _backend([], lowercase=True), Counter[str](), Counter[str]()
    keeping_case = normalizers.BertNormalizer(lowercase=False, strip_accents=True)
    distinct = list(dict.fromkeys(map(straightened, texts)))
    for text in distinct[:: len(distinct) // _SAMPLED_ROWS + 1]:
        # Splitting at punctuation first would let the parts of an address through.
        chunks = keeping_case.normalize_str(text).split()
        kept = " ".join(chunk for chunk in chunks if "@" not in chunk and "://" not in chunk)
        lowered = backend.normalizer.normalize_str(kept)
        words = backend.pre_tokenizer.pre_tokenize_str(lowered if kept.isupper() else kept)  # all capitals tell nothing
        word_rows.update({word for word, _ in words if word == word.lower()})
        character_rows.update(set(lowered) - {" "})

    def shared(rows: Counter[str]) -> list[str]:
        safe = (word for word, count in rows.items() if count >= min_rows and not any(map(str.isdigit, word)))
        return sorted(safe, key=lambda word: (-rows[word], word))[:_MAX_WORDS]

    if not (characters := shared(character_rows)):
        raise InputError("There is too little text to learn a vocabulary from. Use a pretrained encoder.")
    return word_tokenizer([*shared(word_rows), *characters, *(f"##{character}" for character in characters)])


def spelling_parts(tokenizer: Any, size: int, buckets: int, count: int) -> Tensor:
    """For each token, [size, count], the hashes of its first runs of letters; 0 where it has no more.

    Runs have three and four letters, or one and two in Chinese and Japanese. The start of a word counts as a letter.
    """
    vocabulary, spellings = tokenizer.get_vocab(), [""] * max(size, len(tokenizer))
    marks_rest = any(token.startswith("##") for token in vocabulary) and "▁" not in vocabulary
    for token, number in vocabulary.items():
        word = token.lstrip("#▁Ġ").lower()
        starts_word = not token.startswith("##") if marks_rest else token[:1] in "▁Ġ"
        spellings[number] = " " + word if starts_word and not "\u3040" <= word[:1] <= "\u9fff" else word
    letters = np.array(spellings[:size], dtype=f"U{_SPELLED_LETTERS}").view(np.uint32).reshape(size, -1)
    letters = np.pad(letters, ((0, 0), (0, count + 4)))
    shortest = np.where((letters[:, 0] >= 0x3040) & (letters[:, 0] <= 0x9FFF), 1, 3)
    parts = np.zeros((size, count), np.int32)
    for run in (1, 3):
        rows = np.flatnonzero(shortest == run)
        for part in range(count):
            start, extra = divmod(part, 2)
            span = letters[rows, start : start + run + extra]
            hashes = np.zeros(len(rows), np.uint64)
            for letter in span.T:
                hashes = (hashes + letter) * _HASH_MULTIPLIER
            # A token too short for any run still gets one part.
            parts[rows, part] = (1 + (hashes >> np.uint64(32)) % buckets) * (span[:, -1 if part else 0] > 0)
    return torch.from_numpy(parts)
