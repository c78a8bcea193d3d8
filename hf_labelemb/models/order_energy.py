"""The energy and the loss that every use of order embeddings shares (Vendrov et al., ICLR 2016)."""

import torch
from torch import Tensor

_CHUNK_CELLS = 2**18  # rows x columns x width at a time: the difference then stays in the processor's cache


def order_energy(specific: Tensor, general: Tensor) -> Tensor:
    """E(x, y) = ‖max(0, y - x)‖² over the last axis: zero exactly when x ≥ y in every coordinate."""
    violation = (general - specific).relu_()
    return torch.linalg.vecdot(violation, violation)


def energy_table(specific: Tensor, general: Tensor) -> Tensor:
    """The energy of each of `specific` [B, d] with each of `general` [K, d], [B, K]."""
    if torch.jit.is_tracing():  # a traced loop would fix the batch size
        return order_energy(specific[:, None], general)
    parts = specific.split(max(1, _CHUNK_CELLS // max(1, general.numel())))
    return torch.cat([order_energy(part[:, None], general) for part in parts])


def margin_loss(energies: Tensor, ordered: Tensor | bool, margin: float) -> Tensor:
    """For each pair, E if it should be `ordered`, and otherwise max(0, margin - E)."""
    return torch.where(torch.as_tensor(ordered, device=energies.device), energies, (margin - energies).relu())
