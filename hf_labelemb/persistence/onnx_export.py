"""One task of a classifier as a single ONNX file: the model's own forward pass and decisions, traced."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

import onnx
import torch
from google.protobuf.message import DecodeError
from onnx.compose import add_prefix_graph
from onnx.helper import make_attribute
from tokenizers import Tokenizer
from torch import Tensor, nn
from torch.nn import functional as F

from hf_labelemb.models.base import LabelEmbeddingModel, Scores
from hf_labelemb.models.errors import InputError
from hf_labelemb.models.packed import Packed
from hf_labelemb.persistence.atomic import output_file
from hf_labelemb.persistence.quantizing import quantized
from hf_labelemb.runtime.onnx_ops import PlainOperations
from hf_labelemb.runtime.predictor import Predictor
from hf_labelemb.runtime.tracing import copy_to_trace, scorer_graph, traced

_INPUTS = {name: {0: "texts", 1: "tokens"} for name in ("input_ids", "attention_mask")}
_OUTPUTS = {name: {0: "texts"} for name in ("probabilities", "chosen", "abstained")}
_BATCH_TOKENS = 4096  # at most, so that memory does not grow with the length of a text


class _InBatches(torch.autograd.Function):
    """Leaves in the graph a loop over batches of windows, whose body is filled in later."""

    @staticmethod
    def forward(_: Any, ids: Tensor, lengths: Tensor, tokens: Tensor, windows: Tensor, widths: tuple) -> tuple:
        return tuple(torch.ones(lengths.shape[0], width) for width in widths)

    @staticmethod
    def symbolic(graph: Any, ids: Any, lengths: Any, tokens: Any, windows: Any, _widths: tuple) -> tuple:
        batches = graph.op("SplitToSequence", ids, tokens), graph.op("SplitToSequence", lengths, windows)
        results = graph.op("SequenceMap", *batches, outputs=2)
        return tuple(graph.op("ConcatFromSequence", result, axis_i=0) for result in results)


class _Answers(nn.Module):
    """All but the scorer."""

    def __init__(self, model: LabelEmbeddingModel, task_id: int) -> None:
        super().__init__()
        self.model, self.task_id = model, task_id
        model.score_in_batches = self._score_in_batches  # type: ignore[method-assign, assignment]

    def _score_in_batches(self, windows: Packed, task_id: int) -> Scores:
        budget = max(min(self.model.batch_tokens(task_id), _BATCH_TOKENS), self.model.config.window)
        batches = windows.starts // budget  # none is skipped, and each holds a token
        tokens = torch.zeros_like(batches).index_add(0, batches, windows.lengths)[: batches.max() + 1]
        widths = len(self.model.config.label_set.tasks[task_id].labels), int(self.model.label_vectors.shape[1])
        return Scores(*_InBatches.apply(windows.ids, windows.lengths, tokens, torch.bincount(batches), widths))

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> tuple[Tensor, ...]:
        # One more text, of one token, spares the graph from tensors with no elements.
        texts = Packed.from_padded(input_ids, attention_mask)
        texts = Packed(F.pad(texts.ids, (0, 1)), F.pad(texts.lengths, (0, 1), value=1))
        with PlainOperations():
            predictions = self.model.decide(texts, self.task_id)
        chosen = predictions.tags
        if chosen is None:
            chosen = predictions.best[1][:, None] == torch.arange(len(predictions.task.nodes))
        return predictions.probabilities[:-1], chosen[:-1], predictions.abstained[:-1]


def _whole_graph(model: LabelEmbeddingModel, task_id: int, int8: bool) -> onnx.ModelProto:
    scorer = quantized(scorer_graph(model, task_id)) if int8 else scorer_graph(model, task_id)
    mask = torch.ones(3, 5, dtype=torch.long).tril(2)
    whole = traced(_Answers(copy_to_trace(model), task_id), (mask, mask), _INPUTS, _OUTPUTS)
    (loop,) = (node for node in whole.graph.node if node.op_type == "SequenceMap")
    loop.attribute.append(make_attribute("body", add_prefix_graph(scorer.graph, "scorer/")))
    return whole


def _metadata(predictor: Predictor, task_id: int) -> dict[str, str]:
    config, backend = predictor.model.config, Tokenizer.from_str(predictor.tokenizer.backend_tokenizer.to_str())
    backend.no_truncation()
    backend.enable_padding(pad_id=predictor.tokenizer.pad_token_id, pad_token=predictor.tokenizer.pad_token)
    task = config.label_set.tasks[task_id]
    return {
        "task": task.name,
        "activation": "sigmoid" if task.multi_label else "softmax",
        "labels": json.dumps(task.node_values),
        "decision": json.dumps(asdict(config.decision(task_id))),
        "tokenizer": backend.to_str(),
    }


def _is_export(path: Path) -> bool:
    try:
        return {"decision", "tokenizer"} <= {one.key for one in onnx.load_from_string(path.read_bytes()).metadata_props}
    except DecodeError:
        return False


def export_onnx(
    predictor: Predictor, out: Path, task: str | None = None, int8: bool = False, overwrite: bool = False
) -> None:
    """docs/onnx.md describes the file."""
    if out.suffix.lower() != ".onnx":
        raise InputError(f"--onnx writes one file, so {out} must end in .onnx.")
    task_id = predictor.model.config.task_id(task)
    graph = _whole_graph(predictor.model, task_id, int8)
    onnx.helper.set_model_props(graph, _metadata(predictor, task_id))
    with output_file(out, overwrite, _is_export) as file:
        file.write(graph.SerializeToString())
