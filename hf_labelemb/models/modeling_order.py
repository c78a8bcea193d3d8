"""Order embeddings: Vendrov et al., "Order-Embeddings of Images and Language", ICLR 2016 (arXiv 1511.06361).

More general things lie nearer the origin: a text lies below its label, and the label below its parents. With the
text's mean token state u and the label vectors v_k, all of unit length, and a learned slack w_k > 0:

    E(x, y) = ‖max(0, y - x)‖²
    x = 1 + [u; -u]
    y_k = max(0, 1 + [v_k; -v_k] - w_k)        so E(x, y_k) = 0 when u is within w_k of v_k in every coordinate
    y_n = min of y_k over the labels below n   in each coordinate: the most specific point above them all
    logit_k = bias_k - scale · E(x, y_k) / 2
    loss = CE + λ · (mean_{n on the text's path} E(x, y_n) + Σ_{other n} max(0, α - E(x, y_n)))
              - μ · Σ_{ancestors a of the text's label} log Σ_{k below a} p_k

Departures from the paper, which has no classifier:
- A text is the specific side and a label the general one, and cross-entropy joins the margin loss, so that scores
  are probabilities. The last term, for single-label tasks, makes an error cost more when it leaves the parent.
- Each coordinate appears with both signs. The paper's absolute value would fold a pretrained encoder's opposite
  meanings together, and would bound a label's texts on one side only.
- A label lies below its parents by construction, E(y_k, y_parent) = 0, instead of by a loss. Inner nodes therefore
  have no weights of their own. A label that is also a parent keeps its own y_k for its logit.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .base import NOT_LABELLED, LabelEmbeddingModel, Scores
from .configuration import LabelEmbeddingConfig, setting
from .hierarchy import lineages, totals
from .order_energy import energy_table, margin_loss
from .packed import Packed


class OrderEmbeddingConfig(LabelEmbeddingConfig):
    model_type = "order"

    slack: float = setting(0.25, above=0)  # w at the start, in units of a typical coordinate
    margin: float = setting(0.5, above=0)  # α
    margin_weight: float = setting(0.1, at_least=0)  # λ
    parent_weight: float = setting(1.5, at_least=0)  # μ


class OrderEmbeddingForSequenceClassification(LabelEmbeddingModel):
    config: OrderEmbeddingConfig

    def build(self, label_count: int) -> int:
        self.label_log_slack = nn.Parameter(torch.empty(label_count))
        return self.encoder.width

    @property
    def is_foldable(self) -> bool:
        return self.config.encoder_type == "static"

    def fold(self, words: Tensor, task_id: int) -> dict[str, Tensor]:
        # With √(scale / 2) on both points, their energy is what the logit loses.
        gain = words.new_tensor([self.config.scale(task_id) / 2]).sqrt()
        return {"labels": gain * (self.label_points(task_id) - 1), "energy_gain": gain}

    def text_points(self, embeddings: Tensor) -> Tensor:
        """x for text embeddings, [B, 2 · width]."""
        directions = F.normalize(embeddings.float(), dim=1)
        return 1 + torch.cat([directions, -directions], dim=1)

    def label_points(self, task_id: int) -> Tensor:
        rows = self.config.label_set.rows(task_id)
        slack = self.config.slack * self.encoder.width**-0.5 * self.label_log_slack[rows, None].exp()
        return (self.text_points(self.label_vectors[rows]) - slack).relu()

    def node_points(self, task_id: int) -> Tensor:
        """The point of each of the task's `nodes`, [N, 2 · width]."""
        task, labels = self.config.label_set.tasks[task_id], self.label_points(task_id)
        above = lineages(task, labels.device)[: len(labels)]
        nodes = above.flatten()[:, None].expand(-1, labels.shape[1])
        points = labels.new_zeros(len(task.nodes) + 1, labels.shape[1])
        below = labels.repeat_interleave(above.shape[1], dim=0)
        return points.scatter_reduce(0, nodes, below, "amin", include_self=False)[:-1]

    def score(self, tokens: Packed, task_id: int) -> Scores:
        texts, bias = self.encoder(tokens).mean(), self.label_bias[self.config.label_set.rows(task_id)]
        with torch.autocast(texts.device.type, enabled=False):  # the scale would magnify bf16 rounding
            energies = energy_table(self.text_points(texts), self.label_points(task_id))
        return Scores(bias - self.config.scale(task_id) / 2 * energies, texts)

    def extra_losses(self, scores: Scores, targets: Tensor, task_id: int) -> dict[str, Tensor]:
        config, task = self.config, self.config.label_set.tasks[task_id]
        logits, count = scores.logits.float(), len(task.labels)
        known = (targets.float() != NOT_LABELLED).reshape(len(logits), -1).all(1)
        labels = targets.argmax(1) if targets.ndim == 2 and not task.multi_label else targets  # a soft target's best
        gold = labels > 0.5 if task.multi_label else F.one_hot(labels.long().clamp(min=0), count)
        on_path = totals(gold.float(), task) > 0
        losses = {}
        if config.margin_weight:
            # The labels' energies are in the logits already.
            energies = (self.label_bias[config.label_set.rows(task_id)] - logits) * 2 / config.scale(task_id)
            if task.parents:
                inner = energy_table(self.text_points(scores.embeddings), self.node_points(task_id)[count:])
                energies = torch.cat([energies, inner], dim=1)
            weights = torch.where(on_path, 1 / on_path.sum(1, keepdim=True).clamp(min=1), 1.0)
            losses["margin"] = config.margin_weight * weights * margin_loss(energies, on_path, config.margin)
        if config.parent_weight and task.parents and not task.multi_label:
            ancestors = on_path & ~F.pad(gold.bool(), (0, len(task.nodes) - count))
            losses["parent"] = -config.parent_weight * ancestors * totals(logits.softmax(1), task).add(1e-12).log()
        return {name: (terms.sum(1) * known).mean() for name, terms in losses.items()}
