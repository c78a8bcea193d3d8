"""Scoring windows with ONNX Runtime."""

import os
from typing import Any
from weakref import WeakSet

import numpy as np
import onnxruntime

from hf_labelemb.runtime.threads import thread_count
from hf_labelemb.runtime.token_ids import take

WEIGHTS_NAME = "weights"  # the location that a graph gives for its external data
_BATCH_TOKENS = 512
# Freeing a session waits for its threads, which a forked process does not have. So it keeps those that it inherits.
_SCORERS: "WeakSet[GraphScorer]" = WeakSet()
_INHERITED: list[Any] = []


def _after_fork() -> None:
    for scorer in _SCORERS:
        _INHERITED.append(scorer.session)
        scorer.session, scorer.threads = None, 1


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


class GraphScorer:
    """A `Scorer` that runs the serialized graph of `scorer_graph`. Only windows of one length share a batch.

    Args:
        graph: the graph.
        batch_tokens: the most tokens in a batch. With 0, each window is read alone.
        weights: the graph's external data, if it has any.
    """

    def __init__(self, graph: bytes, batch_tokens: int, weights: np.ndarray | None = None) -> None:
        self.graph, self.weights, self.threads = graph, weights, thread_count()
        self.batch_tokens = min(batch_tokens, _BATCH_TOKENS)
        self.session = self._start()
        _SCORERS.add(self)

    def _start(self) -> Any:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = self.threads, 3
        # Otherwise its threads keep cores busy between calls, and it keeps a memory plan for each shape of batch.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        options.enable_mem_pattern = False
        if self.weights is not None and len(self.weights):
            options.add_external_initializers_from_files_in_memory([WEIGHTS_NAME], [self.weights], [len(self.weights)])
        return onnxruntime.InferenceSession(self.graph, options, ["CPUExecutionProvider"])

    def _run(self, ids: np.ndarray, lengths: np.ndarray) -> list[np.ndarray]:
        if not len(ids):  # the graph takes no tensor without elements
            return [part[:-1] for part in self._run(np.zeros(1), np.append(lengths, 1))]
        self.session = self.session or self._start()
        return self.session.run(None, {"ids": ids.astype(np.int64), "lengths": lengths})

    def __call__(self, ids: np.ndarray, lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if len(lengths) <= 1:
            logits, embeddings = self._run(ids, lengths)
            return logits, embeddings
        order = lengths.argsort(kind="stable")
        ids, lengths = take((ids, lengths), order)
        parts, first, start = [], 0, 0
        for length, count in zip(*np.unique(lengths, return_counts=True), strict=True):
            size = max(1, self.batch_tokens // (length + 1))
            for batch in np.split(lengths[first : first + count], range(size, count, size)):
                parts.append(self._run(ids[start : start + batch.sum()], batch))
                start += batch.sum()
            first += count
        logits, embeddings = (np.concatenate(column)[order.argsort()] for column in zip(*parts, strict=True))
        return logits, embeddings
