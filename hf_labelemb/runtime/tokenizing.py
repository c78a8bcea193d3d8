"""Texts to packed tokens for a torch model."""

from typing import Any

from hf_labelemb.models.packed import Packed
from hf_labelemb.runtime.token_ids import QuickTokenizer

_CHUNK_TEXTS = 20_000


class PackingTokenizer:
    """Gives the ids of a transformers tokenizer, many times faster than it does."""

    def __init__(self, tokenizer: Any) -> None:
        self.tokenizer, self.to_ids = tokenizer, QuickTokenizer(tokenizer.backend_tokenizer)

    def __call__(self, texts: list[str]) -> Packed:
        chunks = (texts[first : first + _CHUNK_TEXTS] for first in range(0, len(texts) or 1, _CHUNK_TEXTS))
        return Packed.join([Packed.from_arrays(*self.to_ids(chunk)) for chunk in chunks])
