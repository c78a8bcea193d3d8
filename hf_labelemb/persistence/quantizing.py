"""An ONNX graph with its weights in eight bits.

ONNX Runtime's own dynamic quantization rounds a layer's input with one scale for the whole batch, so an answer would
depend on the other texts. Here the input is left as it is, or is rounded for each token apart.
"""

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper
from onnx.helper import make_node, make_opsetid

_LEVELS = 127
_MIN_SIZE = 512  # smaller weights are not worth their scales
_BLOCK = 128
_RUNTIME_OPERATORS = "com.microsoft"
_INT8_PRODUCTS = 4  # the `accuracy_level` at which MatMulNBits also rounds its input

Replacement = tuple[list[onnx.NodeProto], dict[str, np.ndarray]]


def _rounded(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Whole numbers, and the scale of each run along the last axis."""
    scales = np.maximum(np.abs(rows).max(-1, keepdims=True), 1e-30) / _LEVELS
    return np.rint(rows / scales), scales.astype(np.float32)


def _lookup(node: onnx.NodeProto, table: np.ndarray) -> Replacement:
    (name, ids), (out,) = node.input, node.output
    codes, scales = _rounded(table)
    nodes = [
        make_node("Gather", [f"{name}.rows", ids], [f"{out}.codes"]),
        make_node("Gather", [f"{name}.row_scales", ids], [f"{out}.scales"]),
        make_node("Cast", [f"{out}.codes"], [f"{out}.floats"], to=TensorProto.FLOAT),
        make_node("Mul", [f"{out}.floats", f"{out}.scales"], [out]),
    ]
    return nodes, {f"{name}.rows": codes.astype(np.int8), f"{name}.row_scales": scales}


def _float_product(node: onnx.NodeProto, weights: np.ndarray) -> Replacement:
    """ONNX Runtime turns the weights back into floats once, as it loads the graph."""
    (source, name), (out,) = node.input, node.output
    codes, scales = _rounded(weights.T)
    nodes = [
        make_node("Cast", [f"{name}.codes"], [f"{out}.floats"], to=TensorProto.FLOAT),
        make_node("Mul", [f"{out}.floats", f"{name}.scales"], [f"{out}.weights"]),
        make_node("MatMul", [source, f"{out}.weights"], [out]),
    ]
    return nodes, {f"{name}.codes": codes.T.astype(np.int8), f"{name}.scales": scales.T}


def _integer_product(node: onnx.NodeProto, weights: np.ndarray) -> Replacement:
    (source, name), (inputs, outputs) = node.input, weights.shape
    codes, scales = _rounded(np.pad(weights.T, ((0, 0), (0, -inputs % _BLOCK))).reshape(outputs, -1, _BLOCK))
    sizes = {"K": inputs, "N": outputs, "bits": 8, "block_size": _BLOCK, "accuracy_level": _INT8_PRODUCTS}
    stored = {f"{name}.codes": (codes + 128).astype(np.uint8), f"{name}.scales": scales[..., 0]}
    return [make_node("MatMulNBits", [source, *stored], node.output, domain=_RUNTIME_OPERATORS, **sizes)], stored


def quantized(model: onnx.ModelProto, integer_products: bool = False) -> onnx.ModelProto:
    """Round the embedding tables and the weights of matrix products, in place. `integer_products` is quicker."""
    product = _integer_product if integer_products else _float_product
    graph, nodes, added = model.graph, [], dict[str, np.ndarray]()
    matrices = {
        tensor.name: tensor
        for tensor in graph.initializer
        if len(tensor.dims) == 2 and tensor.data_type == TensorProto.FLOAT and np.prod(tensor.dims) >= _MIN_SIZE
    }
    for node in graph.node:
        replacement: Replacement = [node], {}
        if node.op_type == "MatMul" and node.input[1] in matrices:
            replacement = product(node, numpy_helper.to_array(matrices[node.input[1]]))
        elif node.op_type == "Gather" and node.input[0] in matrices and not any(axis.i for axis in node.attribute):
            replacement = _lookup(node, numpy_helper.to_array(matrices[node.input[0]]))
        nodes += replacement[0]
        added |= replacement[1]
    still_read = {name for node in nodes for name in node.input}
    kept = [tensor for tensor in graph.initializer if tensor.name in still_read or tensor.name not in matrices]
    tensors = [*kept, *(numpy_helper.from_array(array, name) for name, array in added.items())]
    graph.CopyFrom(onnx.helper.make_graph(nodes, graph.name, graph.input, graph.output, tensors))
    if integer_products:
        model.opset_import.append(make_opsetid(_RUNTIME_OPERATORS, 1))
    return model
