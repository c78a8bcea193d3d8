"""Texts to packed tokens, quickly."""

import logging
import tempfile
from collections.abc import Collection, Sequence
from itertools import chain, filterfalse, repeat
from operator import contains
from pathlib import Path
from typing import Any

import numpy as np
import tokie
import torch
from tokenizers import models, normalizers, pre_tokenizers

from hf_labelemb.models.packed import Packed

logger = logging.getLogger(__name__)

_CHUNK_TEXTS = 20_000
_QUOTES = {"‘": "'", "’": "'", "“": '"', "”": '"'}


def straightened(text: str) -> str:
    """With the quotes of a plain keyboard. Phones and word processors curl them, which must not change an answer."""
    for curly, straight in _QUOTES.items():
        text = text.replace(curly, straight)
    return text


def straightening(normalizer: Any) -> Any:
    """A normalizer that does what `straightened` does, and then what `normalizer` does."""
    steps = [normalizers.Replace(*pair) for pair in _QUOTES.items()]
    return normalizers.Sequence(steps if normalizer is None else [*steps, normalizer])


def _tokie_is_tested_on(backend: Any) -> bool:
    normalizer = backend.normalizer
    if isinstance(normalizer, normalizers.Sequence) and len(normalizer) == len(_QUOTES) + 1:
        own = normalizer[len(_QUOTES)]
        normalizer = own if str(normalizer) == str(straightening(own)) else normalizer
    if isinstance(backend.model, models.WordPiece):
        return isinstance(normalizer, normalizers.BertNormalizer) and isinstance(
            backend.pre_tokenizer, pre_tokenizers.BertPreTokenizer
        )
    return isinstance(backend.model, models.Unigram) and isinstance(normalizer, normalizers.Precompiled)


class PackingTokenizer:
    """Gives the ids of a transformers tokenizer, through tokie (10 to 20 times faster) wherever the two agree.

    They differ on some rare characters, such as the newest emoji. So each character is tried on both when it first
    appears, and a text that holds a disputed one goes to the transformers tokenizer.
    """

    def __init__(self, tokenizer: Any) -> None:
        self.tokenizer = tokenizer
        self.quick: Any = None
        self.tried: set[str] = set()
        self.disputed: set[str] = set()
        if _tokie_is_tested_on(tokenizer.backend_tokenizer):
            try:
                with tempfile.TemporaryDirectory() as folder:  # tokie reads only files
                    path = Path(folder) / "tokenizer.json"
                    path.write_text(self._backend().to_str(), "utf-8")
                    self.quick = tokie.Tokenizer.from_json(str(path))
            except OSError as error:
                logger.warning(f"Tokenizing will be slower, as no temporary file can be written ({error}). Set TMPDIR.")
                return
            self._try(set(map(chr, range(128))))
            self.disputed_ascii = list(self.disputed)
            self.disputes_blanks = len(self._quickly([" "]).ids) != len(self._exactly([" "]).ids)

    def __reduce__(self) -> tuple[type, tuple[Any]]:
        return type(self), (self.tokenizer,)  # tokie's tokenizer cannot be pickled

    def __call__(self, texts: list[str]) -> Packed:
        if len(texts) <= _CHUNK_TEXTS:
            return self._encode(texts)
        return _joined([self._encode(texts[at : at + _CHUNK_TEXTS]) for at in range(0, len(texts), _CHUNK_TEXTS)])

    def _encode(self, texts: list[str]) -> Packed:
        if self.quick is None:
            return self._exactly(texts)
        tokens, rows = self._quickly(texts), self._disputed_rows(texts)
        if not rows:
            return tokens
        redone, order = self._exactly([texts[row] for row in rows]), torch.arange(len(texts))
        order[rows] = len(texts) + torch.arange(len(rows))
        return _joined([tokens, redone]).take(order)

    def _disputed_rows(self, texts: list[str]) -> list[int]:
        foreign = set("".join(filterfalse(str.isascii, texts)))
        self._try(foreign - self.tried)
        found = foreign & self.disputed
        found.update(mark for mark in self.disputed_ascii if any(map(contains, texts, repeat(mark))))
        if not found and not (self.disputes_blanks and any(map(str.isspace, texts))):
            return []
        return [row for row, text in enumerate(texts) if text.isspace() or not found.isdisjoint(text)]

    def _try(self, characters: set[str]) -> None:
        if not characters:
            return
        probes = {f"ab{mark}cd": mark for mark in characters} | {
            mark: mark for mark in characters if not mark.isspace()
        }
        quick, exact = (
            tokens.ids.split(tokens.lengths.tolist()) for tokens in (self._quickly([*probes]), self._exactly([*probes]))
        )
        self.disputed |= {
            mark for mark, one, other in zip(probes.values(), quick, exact, strict=True) if not one.equal(other)
        }
        self.tried |= characters

    def _backend(self) -> Any:
        backend = self.tokenizer.backend_tokenizer
        backend.no_truncation()  # a call through transformers leaves its settings behind
        backend.no_padding()
        return backend

    def _exactly(self, texts: list[str]) -> Packed:
        return pack([encoding.ids for encoding in self._backend().encode_batch_fast(texts, add_special_tokens=False)])

    def _quickly(self, texts: list[str]) -> Packed:
        texts = [text if text.isascii() else straightened(text) for text in texts]  # tokie skips that normalizer
        ids, lengths = self.quick.encode_batch_flat(texts, add_special_tokens=False)
        return Packed(torch.from_numpy(ids.astype(np.int64)), torch.from_numpy(lengths.astype(np.int64)))


def _joined(parts: list[Packed]) -> Packed:
    return Packed(torch.cat([part.ids for part in parts]), torch.cat([part.lengths for part in parts]))


def pack(rows: Sequence[Collection[int]]) -> Packed:
    ids = np.fromiter(chain.from_iterable(rows), dtype=np.int64)
    return Packed(torch.from_numpy(ids), torch.tensor([len(row) for row in rows], dtype=torch.long))
