"""The batches that the hypernym model trains on."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from hf_labelemb.data.edges import PairSet, corrupt
from hf_labelemb.evaluation.order_datasets import pair_batch
from hf_labelemb.models.packed import Packed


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
        return pair_batch(self.texts, both, torch.arange(len(both)) < len(pairs))
