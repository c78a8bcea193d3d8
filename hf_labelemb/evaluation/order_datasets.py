"""Tokenized pairs and captions, which the order-embedding models are scored and trained on."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.utils.data import Dataset

from hf_labelemb.models.packed import Packed


def pair_batch(texts: Packed, pairs: Tensor, labels: Tensor) -> dict[str, Tensor]:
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
        return pair_batch(self.texts, self.pairs[rows], self.labels[rows])


@dataclass(frozen=True)
class CaptionDataset(Dataset):
    """One item for each caption. `image_ids` [C] is its image's row in `features` [I, F]."""

    texts: Packed
    image_ids: Tensor
    features: Tensor

    def __len__(self) -> int:
        return len(self.image_ids)

    def __getitems__(self, items: Sequence[int]) -> dict[str, Tensor]:
        rows = torch.as_tensor(items)
        texts, (images, labels) = self.texts.take(rows), self.image_ids[rows].unique(return_inverse=True)
        features = self.features[images]
        return {"input_ids": texts.ids, "lengths": texts.lengths, "image_features": features, "labels": labels}

    def of_images(self, images: Tensor) -> "CaptionDataset":
        """`images` must be in ascending order."""
        rows = torch.isin(self.image_ids, images).nonzero()[:, 0]
        image_ids = torch.searchsorted(images, self.image_ids[rows])
        return CaptionDataset(self.texts.take(rows), image_ids, self.features[images])
