"""A torch model's own forward pass as an ONNX graph."""

import copy
import io
import warnings
from collections.abc import Mapping
from typing import Any

import onnx
import torch
from torch import Tensor, nn

from hf_labelemb.models.base import LabelEmbeddingModel
from hf_labelemb.models.errors import InputError
from hf_labelemb.models.packed import Packed
from hf_labelemb.runtime.onnx_ops import PlainOperations

_OPSET = 18  # the first in which a scatter can take a maximum
_MAX_BYTES = 2**31 - 2**26  # the limit of one protobuf message, less room for the tokenizer

Axes = Mapping[str, dict[int, str]]  # for each input or output, the axes of any size


def traced(module: nn.Module, example: tuple[Tensor, ...], inputs: Axes, outputs: Axes) -> onnx.ModelProto:
    """The graph of what `module` does with `example`."""
    file = io.BytesIO()
    options: dict[str, Any] = {"input_names": [*inputs], "output_names": [*outputs], "opset_version": _OPSET}
    with warnings.catch_warnings(action="ignore"), torch.inference_mode(False), torch.no_grad():
        # The tracer, because sizes here depend on the data, which `torch.export` cannot follow through an LSTM.
        example = tuple(tensor.clone() for tensor in example)
        torch.onnx.export(module.eval(), example, file, dynamo=False, dynamic_axes={**inputs, **outputs}, **options)  # type: ignore[arg-type]
    graph = onnx.load_from_string(file.getvalue())
    for node in graph.graph.node:
        node.doc_string = ""  # the tracer may note the paths of source files here
        for output in (output for branch in node.attribute for output in branch.g.output):
            output.type.tensor_type.ClearField("shape")  # noted wrongly in a scatter's branches, so each run would warn
    return graph


def copy_to_trace(model: LabelEmbeddingModel) -> LabelEmbeddingModel:
    with torch.inference_mode(False):
        return copy.deepcopy(model).cpu().float().eval()


class _Scorer(nn.Module):
    def __init__(self, model: LabelEmbeddingModel, task_id: int) -> None:
        super().__init__()
        self.model, self.task_id = model, task_id

    def forward(self, ids: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        with PlainOperations():
            scores = self.model.score(Packed(ids, lengths), self.task_id)
        return scores.logits, scores.embeddings


def scorer_graph(model: LabelEmbeddingModel, task_id: int) -> onnx.ModelProto:
    """From the `ids` and `lengths` of windows, with at least one token in all, to their `logits` and `embeddings`."""
    if sum(tensor.nbytes for tensor in model.state_dict().values()) > _MAX_BYTES:
        raise InputError("This model is larger than the 2 GB that one ONNX file can hold.")
    # A short window among longer ones, so that the encoder cannot leave its mask out.
    lengths = torch.tensor([1, 3, 2]).clamp(max=model.config.window)
    example = torch.ones(int(lengths.sum()), dtype=torch.long), lengths
    inputs = {"ids": {0: "window_tokens"}, "lengths": {0: "windows"}}
    outputs = {"logits": {0: "windows"}, "embeddings": {0: "windows"}}
    return traced(_Scorer(copy_to_trace(model), task_id), example, inputs, outputs)
