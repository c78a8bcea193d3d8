"""A task's labels and their ancestors, as tensors. Columns follow `task.nodes`: the labels, then the inner nodes."""

import torch
from torch import Tensor

from .label_set import Task


def lineages(task: Task, device: torch.device) -> Tensor:
    """For each node, itself and then its ancestors upward, [N, depth]. A short one is filled up with N."""
    return torch.tensor(task.lineages, device=device)


def totals(values: Tensor, task: Task) -> Tensor:
    """For each node the sum of `values` [B, K] over itself and the labels below it, [B, N]."""
    sums = values.new_zeros(values.shape[0], len(task.nodes) + 1)
    for nodes in lineages(task, values.device)[: len(task.labels)].unbind(1):
        sums = sums.scatter_add(1, nodes.expand_as(values), values)
    return sums[:, :-1]


def surest_nodes(probabilities: Tensor, labels: Tensor, task: Task, min_score: float) -> tuple[Tensor, Tensor]:
    """Climb from each text's label to the first node that holds `min_score`, or else to the top of its path.

    Returns the probabilities of those nodes, and the nodes, [B] each. As the climb starts at that label, the
    answer is always that label or an ancestor of it.
    """
    paths = lineages(task, probabilities.device)[labels]
    paths = torch.where(paths < len(task.nodes), paths, -1)
    scores = totals(probabilities, task).gather(1, paths.clamp(min=0)).clamp(max=1)
    steps = ((scores[:, :-1] < min_score) & (paths[:, 1:] >= 0)).sum(1, keepdim=True)
    return scores.gather(1, steps)[:, 0], paths.gather(1, steps)[:, 0]
