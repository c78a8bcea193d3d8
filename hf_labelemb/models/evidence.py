"""Explanations straight from a torch model, for where only its folder's code is at hand."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from .answers import Answers
from .base import LabelEmbeddingModel
from .explanation import Explanation, explanation_of
from .packed import Packed
from .windows import is_marker, windows_of


@dataclass(frozen=True)
class _TorchReader:
    """A `TaskReader`."""

    model: LabelEmbeddingModel
    task_id: int

    def _packed(self, ids: np.ndarray, lengths: np.ndarray) -> Packed:
        return Packed.from_arrays(ids, lengths).to(self.model.device)

    def answers(self, ids: np.ndarray, lengths: np.ndarray) -> Answers:
        return self.model.decide(self._packed(ids, lengths), self.task_id).as_arrays()

    def logits(self, ids: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        return self.model.score_texts(self._packed(ids, lengths), self.task_id).logits.float().numpy(force=True)

    def best_window(self, ids: np.ndarray, position: int) -> np.ndarray:
        windows = windows_of(self._packed(ids, np.array([len(ids)])), self.model.config)
        best = self.model.score_windows(windows, self.task_id).logits[:, position].argmax()
        return windows.places[windows.tokens.segment_ids == best].numpy(force=True)

    def is_word(self, ids: np.ndarray) -> np.ndarray:
        return ~is_marker(torch.from_numpy(ids), self.model.config).numpy()


@torch.inference_mode()
def explain(model: LabelEmbeddingModel, tokenizer: Any, text: str, label: Any, task_id: int) -> Explanation:
    """Weigh each word of `text` as evidence for `label`, or for the best label if that is None."""
    encoding = tokenizer(text, add_special_tokens=False, return_offsets_mapping=True, return_attention_mask=False)
    ids = np.array(encoding["input_ids"], np.int64)
    return explanation_of(_TorchReader(model, task_id), text, ids, encoding["offset_mapping"], label)
