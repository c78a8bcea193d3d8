"""What an encoder hands to a scorer."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from .packed import Packed


@dataclass(frozen=True)
class Rows:
    """Per-token vectors in factored form: token t has `table[index[t]]`.

    Repeats of a word in a static encoder share a row, so work on `table` is done once a word, not once a token.
    """

    table: Tensor
    index: Tensor

    @classmethod
    def of(cls, vectors: Tensor) -> "Rows":
        return cls(vectors, torch.arange(vectors.shape[0], device=vectors.device))


@dataclass(frozen=True)
class TokenStates:
    """One vector for each of `tokens`: its word part, followed by its bigram part if the encoder has one."""

    tokens: Packed
    words: Rows
    bigrams: Rows | None = None
    kept: Tensor | None = None  # [T]; zero where token dropout has removed a token
    in_text: Tensor | None = None  # [T]; false at the markers that the encoder has added

    @property
    def parts(self) -> list[Rows]:
        return [self.words] if self.bigrams is None else [self.words, self.bigrams]

    def dense(self) -> Tensor:
        """[T, d]."""
        vectors = torch.cat([part.table.index_select(0, part.index) for part in self.parts], dim=1)
        return vectors if self.kept is None else vectors * self.kept[:, None]

    def pool(self, weights: Tensor) -> Tensor:
        """The sum of each text's vectors, weighted by [T], without ever building [T, d]. Returns [B, d]."""
        weights = weights if self.kept is None else weights * self.kept
        sums = [
            F.embedding_bag(
                part.index, part.table, self.tokens.starts, mode="sum", per_sample_weights=weights.to(part.table.dtype)
            )
            for part in self.parts
        ]
        return torch.cat(sums, dim=1)

    def mean(self) -> Tensor:
        return self.pool(self.tokens.lengths.reciprocal().index_select(0, self.tokens.segment_ids))

    def of_text(self, values: Tensor) -> Tensor:
        """Per-token values [T, ...] without those of the encoder's own markers."""
        return values if self.in_text is None else values[self.in_text]
