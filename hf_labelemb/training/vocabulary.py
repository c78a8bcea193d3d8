"""Tokenizers: adapted from a pretrained model, or made from a list of words."""

from collections import Counter
from collections.abc import Iterable
from typing import Any
from zlib import crc32

import torch
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors
from torch import Tensor
from transformers import PreTrainedTokenizerFast

from hf_labelemb.models.encoders import SPELLING_PARTS
from hf_labelemb.models.errors import InputError
from hf_labelemb.runtime.tokenizing import straightened, straightening

PAD, UNKNOWN = "[PAD]", "[UNK]"
_SPELLING_RUN = 5
_MAX_WORDS = 100_000
_SAMPLED_ROWS = 200_000


def without_markers(backend: Tokenizer, pad_token: str | None, unk_token: str | None) -> Any:
    """A tokenizer that never adds special tokens or truncates: models cut windows and add markers themselves."""
    backend.normalizer = straightening(backend.normalizer)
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


def spelling_parts(tokenizer: Any, size: int, buckets: int) -> Tensor:
    """For each token, [size, SPELLING_PARTS], the hashes of its Han characters or its runs of five letters."""
    table = [[0] * SPELLING_PARTS] * size
    for token, number in tokenizer.get_vocab().items():
        word = token.lstrip("#▁Ġ").lower()
        run = 1 if "\u3400" <= word[:1] <= "\u9fff" else _SPELLING_RUN
        starts = range(min(max(1, len(word) - run + 1), SPELLING_PARTS))
        parts = [1 + crc32(word[start : start + run].encode()) % buckets for start in starts]
        table[number] = parts + [0] * (SPELLING_PARTS - len(parts))
    return torch.tensor(table, dtype=torch.int32)
