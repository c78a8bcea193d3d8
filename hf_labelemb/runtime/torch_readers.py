"""Readers for a model that is at hand in torch."""

import logging
import os
import threading

import numpy as np
import torch

from hf_labelemb.models.base import LabelEmbeddingModel, Scores
from hf_labelemb.models.packed import Packed
from hf_labelemb.runtime.folding import anchors_of, encoder_tables, task_tables
from hf_labelemb.runtime.precision import BF16_TOKENS, bf16_for, gains_from_bf16
from hf_labelemb.runtime.readers import CompiledReader, Reader, Report, Scorer, report_unreadable
from hf_labelemb.runtime.spec import Spec
from hf_labelemb.runtime.token_ids import take

logger = logging.getLogger(__name__)

_CLOSE_CALL = 0.25  # in logits at temperature 1; several times the error that bf16 brings
_SMALL_CALL_TOKENS = 128  # up to here, torch spends longer on starting each operation than ONNX Runtime on all of it
# Tracing takes about a second, which only this many small calls or this many multiplications win back.
_SMALL_CALLS_TO_TRACE, _PRODUCTS_TO_TRACE = 24, 5e10
_TRACE_TOLERANCE = 1e-3
_TRACING = threading.Lock()  # the exporter keeps its state in globals

if hasattr(os, "register_at_fork"):
    # The threads of OpenMP do not survive a fork, and a child that waits for them hangs.
    os.register_at_fork(after_in_child=lambda: torch.set_num_threads(1))


class TorchReader(Reader):
    """Scores with torch, and with ONNX Runtime where that is quicker: on a CPU, for small calls and large products."""

    def __init__(self, spec: Spec, task_id: int, model: LabelEmbeddingModel) -> None:
        super().__init__(spec, task_id, anchors_of(model, task_id), self._score)
        self.model, self.task_id, self.progress = model, task_id, 0.0
        self.products_per_token = model.products_per_token(task_id)
        self.may_trace = model.device.type == "cpu"
        self.graph_scorer: Scorer | None = None

    def warm_up(self) -> None:
        from hf_labelemb.runtime.sessions import GraphScorer
        from hf_labelemb.runtime.tracing import scorer_graph

        if not self.may_trace or not _TRACING.acquire(blocking=False):
            return
        try:
            self.may_trace = False
            graph = scorer_graph(self.model, self.task_id).SerializeToString()
            scorer = GraphScorer(graph, self.model.batch_tokens(self.task_id))
            self._check(scorer)
            self.graph_scorer = scorer
        except Exception as error:  # the exporter may lack an operation of any encoder, and has no error class for it
            logger.warning(f"This model stays on torch, as it cannot be run by ONNX Runtime: {error!s:.200}")
        finally:
            _TRACING.release()

    def _check(self, scorer: Scorer) -> None:
        """A trace follows one example, and an encoder that we have never met may take another path at other sizes."""
        lengths = np.array([self.model.config.window, 1, 1])
        ids = np.arange(lengths.sum(), dtype=np.uint32) % self.model.config.vocab_size
        if not np.allclose(scorer(ids, lengths)[0], self._score_with_torch(ids, lengths)[0], atol=_TRACE_TOLERANCE):
            raise ValueError("its graph gives other scores")

    def _score(self, ids: np.ndarray, lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        is_small = len(ids) <= _SMALL_CALL_TOKENS or len(lengths) == 1
        if is_small or self.products_per_token:
            self.progress += is_small / _SMALL_CALLS_TO_TRACE + len(ids) * self.products_per_token / _PRODUCTS_TO_TRACE
            if self.progress >= 1 and self.may_trace:
                self.warm_up()
            if self.graph_scorer:
                return self.graph_scorer(ids, lengths)
        return self._score_with_torch(ids, lengths)

    @torch.inference_mode()
    def _score_with_torch(self, ids: np.ndarray, lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if len(lengths):
            scores = self.model.score_in_batches(Packed.from_arrays(ids, lengths).to(self.model.device), self.task_id)
        else:
            scores = Scores(torch.empty(0, len(self.task.labels)), self.model.label_vectors[:0])
        logits, embeddings = (
            part.float().contiguous().numpy(force=True) for part in (scores.logits, scores.embeddings)
        )
        return logits, embeddings

    def nodes(self, ids: np.ndarray, lengths: np.ndarray, report: Report = report_unreadable) -> np.ndarray:
        if len(ids) < BF16_TOKENS or not (self.answers_with_likeliest and gains_from_bf16(self.model)):
            return super().nodes(ids, lengths, report)
        with bf16_for(self.model):
            logits = self._read(self._cut_and_report(ids, lengths, report), self._score_with_torch)[0]
        # Close calls are read again in float32, so that every interface gives the same label.
        labels, (second, first) = logits.argmax(1), np.partition(logits, -2)[:, -2:].T
        close = np.flatnonzero((first - second) * self.rules.temperature < _CLOSE_CALL)
        labels[close] = self.logits(*take((ids, lengths), close)).argmax(1)
        return labels


class TorchReaders:
    """Makes the quickest reader for each task of a model, whose weights must then stay as they are."""

    def __init__(self, model: LabelEmbeddingModel) -> None:
        self.model = model
        self.shared: dict[str, np.ndarray] = {}

    def __reduce__(self) -> tuple[type, tuple[LabelEmbeddingModel]]:
        return type(self), (self.model,)

    def __call__(self, spec: Spec, task_id: int) -> Reader:
        if not self.model.is_foldable:
            return TorchReader(spec, task_id, self.model)
        self.shared = self.shared or encoder_tables(self.model)
        return CompiledReader(spec, task_id, self.shared | task_tables(self.model, self.shared["words"], task_id))
