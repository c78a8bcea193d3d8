"""Plain forms of the torch operations that the ONNX exporter lacks, gets wrong, or turns into slow loops.

Each covers only the way in which the models call it.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from hf_labelemb.models.packed import Packed


def _bincount(values: Tensor, minlength: Any = None) -> Tensor:
    size: Any = values.max() + 1 if minlength is None else minlength
    return values.new_zeros(size).scatter_add(0, values, torch.ones_like(values))


def _repeat_interleave(counts: Tensor, **_: Any) -> Tensor:
    return _bincount(counts.cumsum(0), counts.sum() + 1).cumsum(0)[:-1]


def _index_add(target: Tensor, axis: int, index: Tensor, values: Tensor) -> Tensor:
    return target.scatter_add(axis, index.view(-1, *[1] * (values.ndim - 1)).expand_as(values), values)


def _embedding_bag(ids: Tensor, table: Tensor, offsets: Tensor | None, per_sample_weights: Tensor, **_: Any) -> Tensor:
    if offsets is not None:
        size = torch.ones_like(ids).sum(0, keepdim=True)
        bags = Packed(ids, torch.cat([offsets[1:], size]) - offsets)
        with PlainOperations():  # a mode is off while it handles a call
            ids, per_sample_weights = bags.pad(ids), bags.pad(per_sample_weights)
    return (per_sample_weights[:, None] @ F.embedding(ids, table))[:, 0]


def _scatter_max(target: Tensor, axis: int, index: Tensor, values: Tensor, _: str, include_self: bool = True) -> Tensor:
    if include_self:
        return target.scatter_reduce(axis, index, values, "amax")
    highest = torch.full_like(target, -torch.inf).scatter_reduce(axis, index, values, "amax")
    return torch.where(highest > -torch.inf, highest, target)


def _fill(target: Tensor, axis: int, index: Tensor, value: int) -> Tensor:
    return target.scatter(axis, index, torch.full_like(index, int(value)).to(target.dtype))


def _unfold(values: Tensor, axis: int, size: int, _: int) -> Tensor:
    return torch.stack([values.narrow(axis, shift, values.shape[axis] - size + 1) for shift in range(size)], dim=-1)


_PLAIN: dict[Any, Callable[..., Tensor]] = {
    torch.bincount: _bincount,
    torch.repeat_interleave: _repeat_interleave,
    torch.isin: lambda values, among: (values[:, None] == among).any(1),
    torch.searchsorted: lambda ends, places, right: (ends <= places[:, None]).sum(1),
    F.embedding_bag: _embedding_bag,
    torch.linalg.vecdot: lambda first, second: (first * second).sum(-1),
    Tensor.cumsum: lambda values, axis: values.long().cumsum(axis),
    Tensor.index_fill_: _fill,
    Tensor.scatter: _fill,
    Tensor.index_add: _index_add,
    Tensor.scatter_reduce: _scatter_max,
    Tensor.unfold: _unfold,
}


class PlainOperations(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return _PLAIN.get(func, func)(*args, **kwargs or {})
