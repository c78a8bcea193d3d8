"""Tables that follow from the weights alone, so that prediction works them out once."""

from collections.abc import Callable, Hashable

import torch
from torch import Tensor, nn


def is_predicting(module: nn.Module) -> bool:
    return not (module.training or torch.is_grad_enabled() or torch.jit.is_tracing())


class WeightCache(nn.Module):
    """Keeps results until one of their sources changes or moves, or training starts. They are never saved or copied."""

    def __init__(self) -> None:
        super().__init__()
        self.results: dict[Hashable, tuple[object, Tensor, object]] = {}

    def __getstate__(self) -> dict[str, object]:
        return super().__getstate__() | {"results": {}}

    def train(self, mode: bool = True) -> "WeightCache":
        if mode:  # a fused optimizer changes weights without counting versions
            self.results.clear()
        return super().train(mode)

    def of(self, sources: tuple[Tensor, ...], compute: Callable[[], Tensor], name: Hashable = None) -> Tensor:
        state = [(source.data_ptr(), source.is_inference() or source._version) for source in sources]
        if self.results.get(name, (None,))[0] != state:
            with torch.autocast(sources[0].device.type, enabled=False):
                # Holding on to the sources keeps their addresses from being used again.
                self.results[name] = state, compute(), [source.detach() for source in sources]
        return self.results[name][1]
