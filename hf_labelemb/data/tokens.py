"""Texts to packed tokens, quickly."""

import tempfile
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import tokie
import torch
from tokenizers import models, normalizers, pre_tokenizers

from hf_labelemb.models.packed import Packed

_CHUNK_TEXTS = 20_000


def _is_bert_style(backend: Any) -> bool:
    """The one kind of tokenizer on which tokie is tested to give the ids that `tokenizers` gives."""
    return (
        isinstance(backend.model, models.WordPiece)
        and isinstance(backend.normalizer, normalizers.BertNormalizer)
        and isinstance(backend.pre_tokenizer, pre_tokenizers.BertPreTokenizer)
    )


class PackingTokenizer:
    """Gives the ids of a transformers tokenizer, through tokie (about 20 times faster) where that is safe."""

    def __init__(self, tokenizer: Any) -> None:
        self.tokenizer, self.quick = tokenizer, None
        if _is_bert_style(tokenizer.backend_tokenizer):
            with tempfile.TemporaryDirectory() as folder:
                path = str(Path(folder) / "tokenizer.json")
                tokenizer.backend_tokenizer.save(path)
                self.quick = tokie.Tokenizer.from_json(path)
            self.quick.no_truncation()
            self.quick.no_padding()

    def __reduce__(self) -> tuple[type, tuple[Any]]:
        return type(self), (self.tokenizer,)  # tokie's tokenizer cannot be pickled

    def __call__(self, texts: list[str]) -> Packed:
        if len(texts) <= _CHUNK_TEXTS:
            return self._encode(texts)
        parts = [self._encode(texts[first : first + _CHUNK_TEXTS]) for first in range(0, len(texts), _CHUNK_TEXTS)]
        return Packed(torch.cat([part.ids for part in parts]), torch.cat([part.lengths for part in parts]))

    def _encode(self, texts: list[str]) -> Packed:
        if self.quick is None:
            backend = self.tokenizer.backend_tokenizer
            backend.no_truncation()  # a call through transformers leaves its settings behind
            backend.no_padding()
            return pack([encoding.ids for encoding in backend.encode_batch_fast(texts, add_special_tokens=False)])
        ids, lengths = self.quick.encode_batch_flat(texts, add_special_tokens=False)  # type: ignore[attr-defined]
        return Packed(torch.from_numpy(ids.astype(np.int64)), torch.from_numpy(lengths.astype(np.int64)))


def pack(rows: list[list[int]]) -> Packed:
    ids = np.fromiter(chain.from_iterable(rows), dtype=np.int64)
    return Packed(torch.from_numpy(ids), torch.tensor([len(row) for row in rows], dtype=torch.long))
