"""Batched prediction from raw strings."""

import logging
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hf_labelemb.models.base import LabelEmbeddingModel, Scores
from hf_labelemb.models.decisions import BatchPredictions
from hf_labelemb.models.label_set import Task
from hf_labelemb.models.packed import Packed
from hf_labelemb.runtime.precision import bf16_is_faster
from hf_labelemb.runtime.tokenizing import PackingTokenizer

logger = logging.getLogger(__name__)

_CHUNK_TEXTS = 16_384
_CHUNK_CELLS = 2**23  # texts x labels
_BF16_TOKENS = 1024  # below this, casting the weights to bf16 costs more than it saves
_CLOSE_CALL = 0.25  # in logits at temperature 1; several times the error that bf16 brings


def chunks(model: LabelEmbeddingModel, count: int, task_id: int) -> Iterator[tuple[int, int]]:
    """Ranges of texts whose scores fit comfortably in memory."""
    size = max(1, min(_CHUNK_TEXTS, _CHUNK_CELLS // len(model.config.label_set.tasks[task_id].labels)))
    return ((first, min(first + size, count)) for first in range(0, count, size))


def values_of(task: Task) -> np.ndarray:
    """The labels as an array of Python strings, or of numbers."""
    return np.array(task.values, dtype=object if task.value_type == "str" else None)


def gains_from_bf16(model: LabelEmbeddingModel) -> bool:
    return model.config.encoder_type == "transformer" and bf16_is_faster(model.device)


@torch.no_grad()
def score_bf16(model: LabelEmbeddingModel, tokens: Packed, task_id: int, calibrated: bool = True) -> Scores:
    """Scores in bf16 where that is faster: good to about two digits."""
    bf16 = gains_from_bf16(model) and len(tokens.ids) >= _BF16_TOKENS
    with torch.autocast(model.device.type, torch.bfloat16, enabled=bf16):
        scores = model.score_texts(tokens.to(model.device), task_id, calibrated)
    return Scores(scores.logits.float(), scores.embeddings.float())


class Predictor:
    """A model in evaluation mode behind its fast tokenizer."""

    def __init__(self, model: LabelEmbeddingModel, tokenizer: Any, tokenize: PackingTokenizer | None = None) -> None:
        self.model, self.tokenizer, self.tokenize = model.eval(), tokenizer, tokenize or PackingTokenizer(tokenizer)

    def _batches(self, texts: list[str], task_id: int) -> Iterator[Packed]:
        if self.model.training:  # the caller may have trained the model further
            self.model.eval()
        device = self.model.label_bias.device
        for first, stop in chunks(self.model, len(texts), task_id):
            yield self.tokenize(texts[first:stop]).to(device)

    @torch.inference_mode()
    def batch_predictions(self, texts: list[str], task_id: int) -> Iterator[BatchPredictions]:
        for tokens in self._batches(texts, task_id):
            self._report_unreadable(tokens)
            yield self.model.decide(tokens, task_id)

    @torch.inference_mode()
    def predict(self, texts: list[str], task_id: int) -> np.ndarray | list[list[Any]]:
        """What `batch_predictions` predicts. One best label needs no probabilities, which saves time."""
        task = self.model.config.label_set.tasks[task_id]
        if task.multi_label:
            return [tags for batch in self.batch_predictions(texts, task_id) for tags in batch.predictions()]
        decision = self.model.config.decision(task_id)
        if task.parents and decision.parent_fallback:
            return np.array(
                [one for part in self.batch_predictions(texts, task_id) for one in part.predictions()], dtype=object
            )
        positions = [np.empty(0, dtype=int)]
        for tokens in self._batches(texts, task_id):
            self._report_unreadable(tokens)
            best = self.model.decide(tokens, task_id).top[1] if decision.thresholds else self._best(tokens, task_id)
            positions.append(best.cpu().numpy())
        return values_of(task)[np.concatenate(positions)]

    def _best(self, tokens: Packed, task_id: int) -> Tensor:
        if len(tokens.ids) < _BF16_TOKENS or not gains_from_bf16(self.model):
            return self.model.score_texts(tokens, task_id).logits.argmax(1)
        top, best = score_bf16(self.model, tokens, task_id).logits.topk(2)
        # Close calls are read again in float32, so that every interface gives the same label.
        close = (top[:, 0] - top[:, 1]) * self.model.config.decision(task_id).temperature < _CLOSE_CALL
        if close.any():
            best[close, 0] = self.model.score_texts(tokens.take(close.nonzero()[:, 0]), task_id).logits.argmax(1)
        return best[:, 0]

    @torch.inference_mode()
    def embeddings(self, texts: list[str], task_id: int) -> Tensor:
        parts = [self.model.score_texts(tokens, task_id).embeddings for tokens in self._batches(texts, task_id)]
        return torch.cat([self.model.label_vectors[:0], *parts])

    def _report_unreadable(self, tokens: Packed) -> None:
        if not (tokens.ids.cpu().numpy() == self.model.config.unk_token_id).any():
            return
        if count := int((self.model.unreadable(tokens) & (tokens.lengths > 0)).sum()):
            logger.warning(f"{count:,} of {len(tokens):,} texts consist mostly of words that this model cannot read.")
