"""One task of a classifier as a single ONNX file: the model's own forward pass and decisions, traced."""

import copy
import io
import json
import logging
import tempfile
import warnings
from dataclasses import asdict
from pathlib import Path
from typing import Any

import onnx
import torch
from google.protobuf.message import DecodeError
from onnxruntime.quantization import QuantType, quantize_dynamic
from tokenizers import Tokenizer
from torch import Tensor, nn
from torch.nn import functional as F

from hf_labelemb.models.base import LabelEmbeddingModel
from hf_labelemb.models.errors import InputError
from hf_labelemb.models.packed import Packed
from hf_labelemb.persistence.atomic import output_file
from hf_labelemb.persistence.onnx_ops import PlainOperations
from hf_labelemb.runtime.predictor import Predictor

_INPUTS, _OUTPUTS = ("input_ids", "attention_mask"), ("probabilities", "chosen", "abstained")
_OPSET = 18  # the first in which a scatter can take a maximum
_MAX_BYTES = 2**31 - 2**26  # the limit of one protobuf message, less room for the tokenizer


class _Answers(nn.Module):
    def __init__(self, model: LabelEmbeddingModel, task_id: int) -> None:
        super().__init__()
        self.model, self.task_id = model, task_id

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


def _traced(model: LabelEmbeddingModel, task_id: int) -> onnx.ModelProto:
    # A padded text among whole ones, so that the encoder cannot leave its mask out.
    mask, file = torch.ones(3, 5, dtype=torch.long).tril(2), io.BytesIO()
    axes = {name: {0: "texts", 1: "tokens"} for name in _INPUTS} | {name: {0: "texts"} for name in _OUTPUTS}
    options: dict[str, Any] = {"input_names": _INPUTS, "output_names": _OUTPUTS, "dynamic_axes": axes}
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        # The tracer, because sizes here depend on the data, which `torch.export` cannot follow through an LSTM.
        answers: Any = _Answers(copy.deepcopy(model).cpu().float(), task_id).eval()
        torch.onnx.export(answers, (mask.clone(), mask), file, dynamo=False, opset_version=_OPSET, **options)  # type: ignore[arg-type]
    return onnx.load_from_string(file.getvalue())


def _quantized(graph: onnx.ModelProto) -> onnx.ModelProto:
    handlers, logging.root.handlers = logging.root.handlers, [logging.NullHandler()]  # it logs advice on the root
    try:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "model.onnx"
            # Seven bits: without VNNI instructions, products of eight overflow.
            quantize_dynamic(graph, path, ["MatMul", "Gather"], True, reduce_range=True, weight_type=QuantType.QInt8)
            return onnx.load(path)
    finally:
        logging.root.handlers = handlers


def _metadata(predictor: Predictor, task_id: int) -> dict[str, str]:
    config, backend = predictor.model.config, Tokenizer.from_str(predictor.tokenizer.backend_tokenizer.to_str())
    backend.no_truncation()
    backend.enable_padding(pad_id=predictor.tokenizer.pad_token_id, pad_token=predictor.tokenizer.pad_token)
    task = config.label_set.tasks[task_id]
    return {
        "task": task.name,
        "activation": "sigmoid" if task.multi_label else "softmax",
        "labels": json.dumps(task.values + task.nodes[len(task.labels) :]),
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
    if sum(tensor.nbytes for tensor in predictor.model.state_dict().values()) > _MAX_BYTES:
        raise InputError("This model is larger than the 2 GB that one ONNX file can hold.")
    task_id = predictor.model.config.task_id(task)
    graph = _traced(predictor.model, task_id)
    for node in graph.graph.node:
        node.doc_string = ""  # the tracer may note the paths of source files here
        for output in (output for branch in node.attribute for output in branch.g.output):
            output.type.tensor_type.ClearField("shape")  # noted wrongly in a scatter's branches, so each run would warn
    graph = _quantized(graph) if int8 else graph
    onnx.helper.set_model_props(graph, _metadata(predictor, task_id))
    with output_file(out, overwrite, _is_export) as file:
        file.write(graph.SerializeToString())
