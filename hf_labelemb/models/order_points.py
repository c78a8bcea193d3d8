"""What the hypernym, entailment and retrieval models share: reading a text as a point, and comparing points."""

from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers.utils import ModelOutput

from .configuration import EncoderConfig, setting
from .encoders import Encoder, build_encoder
from .errors import InputError
from .order_energy import energy_table, order_energy
from .packed import Packed
from .zoo_model import ZooModel


@dataclass
class OrderOutput(ModelOutput):
    loss: Tensor | None = None
    logits: Tensor | None = None


class OrderPointsConfig(EncoderConfig):
    """docs/order.md describes each setting."""

    comparison: Literal["order", "cosine"] = setting("order")
    pooling: Literal["mean", "max", "last"] = setting("mean")
    point_size: int = setting(0, at_least=0)  # of a linear layer on the token states; 0 for none
    unit_norm: bool = setting(False)
    margin: float = setting(1.0, above=0)

    def __post_init__(self, **kwargs: Any) -> None:
        if self.pooling == "last" and self.encoder_type not in ("gru", "bilstm"):
            raise InputError("pooling='last' needs a recurrent encoder: set encoder_type to gru or bilstm.")
        super().__post_init__(**kwargs)


class OrderPointsModel(ZooModel):
    config: OrderPointsConfig
    encoder: Any

    def __init__(self, config: OrderPointsConfig, encoder: Encoder | None = None) -> None:
        super().__init__(config)
        self.encoder = build_encoder(config) if encoder is None else encoder
        self.width = config.point_size or self.encoder.width
        self.projection = nn.Linear(self.encoder.width, self.width) if config.point_size else nn.Identity()
        self.build()
        self.post_init()

    def build(self) -> None:
        """Create any further layers."""

    def as_points(self, vectors: Tensor) -> Tensor:
        vectors = vectors.float()
        if self.config.comparison == "cosine":
            return F.normalize(vectors)
        return F.normalize(vectors.abs()) if self.config.unit_norm else vectors.abs()

    def embed(self, texts: Packed) -> Tensor:
        """The point of each text, [B, width]. A long text is read in windows."""
        if int(texts.lengths.max()) <= self.config.window:
            return self.as_points(self._pool(texts))
        windows, segment_ids = texts.windows(self.config.window)
        return self.as_points(self._reduce(self._pool(windows), segment_ids, len(texts)))

    def _pool(self, texts: Packed) -> Tensor:
        states = self.encoder(texts)
        if self.config.pooling == "max":
            vectors = self.projection(states.dense()).float()
            return self._reduce(vectors.relu(), states.tokens.segment_ids, len(texts))
        if self.config.pooling == "last":
            return self.projection(self.encoder.recurrent.final(states.dense(), texts))
        return self.projection(states.mean())

    def _reduce(self, vectors: Tensor, segment_ids: Tensor, count: int) -> Tensor:
        kind = "amax" if self.config.pooling == "max" else "mean"
        empty = vectors.new_zeros(count, vectors.shape[1])
        return empty.scatter_reduce(0, segment_ids[:, None].expand_as(vectors), vectors, kind, include_self=False)

    def energy(self, specific: Tensor, general: Tensor) -> Tensor:
        """Of points [P, width] taken row by row, [P]."""
        with torch.autocast(specific.device.type, enabled=False):
            if self.config.comparison == "cosine":
                return 1 - torch.linalg.vecdot(specific, general)
            return order_energy(specific, general)

    def energies(self, specific: Tensor, general: Tensor) -> Tensor:
        """Of every point in `specific` [B, width] with every one in `general` [K, width], [B, K]."""
        with torch.autocast(specific.device.type, enabled=False):
            return 1 - specific @ general.T if self.config.comparison == "cosine" else energy_table(specific, general)
