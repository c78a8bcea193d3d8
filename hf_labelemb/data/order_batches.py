"""The batches that the hypernym, entailment and retrieval models train on."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from hf_labelemb.data.edges import PairSet, corrupt
from hf_labelemb.models.packed import Packed


def _pair_batch(texts: Packed, pairs: Tensor, labels: Tensor) -> dict[str, Tensor]:
    present, pairs = pairs.unique(return_inverse=True)  # a text is read once, however many pairs it is in
    texts = texts.take(present)
    return {"input_ids": texts.ids, "lengths": texts.lengths, "pairs": pairs, "labels": labels}


@dataclass(frozen=True)
class PairDataset(Dataset):
    """`pairs` [P, 2] holds the rows in `texts` of a specific and a general text, and `labels` [P] which are true."""

    texts: Packed
    pairs: Tensor
    labels: Tensor

    def __len__(self) -> int:
        return len(self.pairs)

    def __getitems__(self, items: Sequence[int]) -> dict[str, Tensor]:
        rows = torch.as_tensor(items)
        return _pair_batch(self.texts, self.pairs[rows], self.labels[rows])


@dataclass(frozen=True)
class EdgeDataset(Dataset):
    """True pairs of terms. Each batch gets its own false ones, so memory grows only with the true pairs."""

    texts: Packed  # of each term that may be drawn
    pairs: np.ndarray
    negatives: int  # for each true pair
    true: PairSet | None  # never drawn as false
    child_share: float  # of the false pairs, those made by replacing the child

    def __len__(self) -> int:
        return len(self.pairs)

    def __getitems__(self, items: Sequence[int]) -> dict[str, Tensor]:
        # Seeded by the shuffled batch itself, so that a resumed run draws what an uninterrupted one would.
        random, pairs = np.random.default_rng(items[:16]), self.pairs[np.asarray(items)]
        false = corrupt(pairs.repeat(self.negatives, axis=0), len(self.texts), random, self.true, self.child_share)
        both = torch.from_numpy(np.concatenate([pairs, false]))
        return _pair_batch(self.texts, both, torch.arange(len(both)) < len(pairs))


@dataclass(frozen=True)
class CaptionDataset(Dataset):
    """One item for each caption. `owners` [C] is its image's row in `features` [I, F]."""

    texts: Packed
    owners: Tensor
    features: Tensor

    def __len__(self) -> int:
        return len(self.owners)

    def __getitems__(self, items: Sequence[int]) -> dict[str, Tensor]:
        rows = torch.as_tensor(items)
        texts, (images, labels) = self.texts.take(rows), self.owners[rows].unique(return_inverse=True)
        features = self.features[images]
        return {"input_ids": texts.ids, "lengths": texts.lengths, "image_features": features, "labels": labels}

    def of_images(self, images: Tensor) -> "CaptionDataset":
        """`images` must be in ascending order."""
        rows = torch.isin(self.owners, images).nonzero()[:, 0]
        owners = torch.searchsorted(images, self.owners[rows])
        return CaptionDataset(self.texts.take(rows), owners, self.features[images])
