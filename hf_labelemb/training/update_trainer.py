"""The Trainer of hot updates: the least change that gets new rows right and leaves rehearsed answers alone.

AdamW and Adagrad take full steps however small the loss is, and so wear a trained model down. Here the loss is zero
once the work is done, and Polyak's step size follows it down.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, Dataset

from hf_labelemb.evaluation.datasets import TokenDataset
from hf_labelemb.models.base import LabelEmbeddingModel
from hf_labelemb.models.packed import Packed
from hf_labelemb.models.rules import DEFAULT_THRESHOLD
from hf_labelemb.training.rehearsal import Rehearsal
from hf_labelemb.training.sampler import MultiTaskBatchSampler
from hf_labelemb.training.settings import Settings
from hf_labelemb.training.stages import run_stage
from hf_labelemb.training.trainer import ZooTrainer

_BATCH_ROWS = 32
_REHEARSED_ROWS = {True: 48, False: 192}  # by whether the model pads, which makes it slow
_REHEARSAL_WEIGHT = 10.0
_SOFTENING = 2.0  # lets an answer that is nearly certain still say something about the other labels
_MARGIN = 1.2  # in logits
_NEW_LABEL_MARGIN = 9.0  # for a label with one row; the more rows, the less each must reach out
_RETRAINING_MARGIN = 6.0  # when nearly all rows of all labels are new
_REACHABLE_COSINE = {False: 0.6, True: 0.2}  # the most that a row can lead by, by whether the labels are tags
_BIGRAM_PREFERENCE = 4.0  # few other texts share a pair of tokens, so a change there breaks least
_INSISTENCE, _INSISTED_ROWS = 20.0, 64
_LONGEST_STEP = 0.03  # of a transformer, as a share of the length of its weights
_FEWEST_STEPS = 30
_ROWS_PER_FURTHER_STEP = 1.5
_MOST_FURTHER_STEPS = 50
_MERGING_STEPS = {True: 60, False: 300}


class PolyakSGD(torch.optim.Optimizer):
    """Steps as far along the gradient as would bring `loss` to zero if it were linear, times the learning rate.

    A group's `preference` multiplies its part of the gradient. No step is longer than `longest`: where the loss cannot
    reach zero, steps would otherwise grow as the gradient fades, until the weights are wrecked.
    """

    def __init__(self, groups: list[dict[str, Any]], lr: float, longest: float = math.inf) -> None:
        super().__init__(groups, {"lr": lr})
        self.loss, self.longest = 0.0, longest

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        moves = [
            (one, one.grad.coalesce() if one.grad.is_sparse else one.grad, group)
            for group in self.param_groups
            for one in group["params"]
            if one.grad is not None
        ]
        slope = sum(
            group["preference"] * float((gradient.values() if gradient.is_sparse else gradient).norm()) ** 2
            for _, gradient, group in moves
        )
        loss = min(self.loss, self.longest * math.sqrt(slope + 1e-8))
        for parameter, gradient, group in moves:
            parameter.add_(gradient, alpha=-group["lr"] * group["preference"] * loss / (slope + 1e-8))


@dataclass(frozen=True)
class UpdateSteps(Dataset):
    """An item is one step: new rows of one task, and rehearsed texts of the same task. Each dict is by task id.

    `novelty` [labels] is the share of each label's rows that are new. A few corrections need only be right, but the
    rows of a new label have to teach it.
    """

    rows: dict[int, TokenDataset]
    rehearsals: dict[int, Rehearsal]
    novelty: Tensor
    epochs: int
    pads: bool
    seed: int

    @property
    def _others(self) -> list[int]:
        """Tasks with nothing to learn. Every second step keeps one of them as it was."""
        return [task for task in self.rehearsals if task not in self.rows]

    def __len__(self) -> int:
        count = sum(map(len, self.rows.values()))
        further = min(count / _ROWS_PER_FURTHER_STEP, _MOST_FURTHER_STEPS) if count else _MERGING_STEPS[self.pads]
        passes = self.epochs * count / _BATCH_ROWS
        return math.ceil(max(_FEWEST_STEPS + further, passes)) * (2 if self.rows and self._others else 1)

    def __getitems__(self, steps: Sequence[int]) -> dict[str, Any]:
        (step,) = steps
        random, others = torch.Generator().manual_seed(self.seed + step), self._others
        if others and (step % 2 or not self.rows):
            task_id = others[step // 2 % len(others)]
        else:
            sizes = torch.tensor([float(len(items)) for items in self.rows.values()])
            task_id = list(self.rows)[int(sizes.multinomial(1, generator=random))]
        texts: list[Packed] = []
        inputs: dict[str, Any] = {}
        if items := self.rows.get(task_id):
            batch = items.take(torch.randperm(len(items), generator=random)[:_BATCH_ROWS])
            texts.append(batch.texts())
            inputs |= {"targets": batch.targets(), "weights": batch.row_weights()}
        if rehearsal := self.rehearsals.get(task_id):
            chosen = torch.randint(len(rehearsal.tokens), (_REHEARSED_ROWS[self.pads],), generator=random)
            texts.append(rehearsal.tokens.take(chosen))
            inputs["rehearsed"] = rehearsal.logits[chosen]
        tokens = Packed.join(texts)
        return inputs | {"input_ids": tokens.ids, "lengths": tokens.lengths, "task_ids": torch.tensor([task_id])}


def _margins(model: LabelEmbeddingModel, task_id: int, logits: Tensor, targets: Tensor) -> Tensor:
    """How far each row is on the right side of the task's decision: [B], or for tags [B, K]."""
    task, decision = model.config.label_set.tasks[task_id], model.config.decision(task_id)
    thresholds = [decision.thresholds.get(name, DEFAULT_THRESHOLD) for name in task.names]
    logits = logits - logits.new_tensor(thresholds).logit(1e-4)
    if task.multi_label:
        return torch.where(targets, logits, -logits)
    return logits.gather(1, targets[:, None])[:, 0] - logits.scatter(1, targets[:, None], -torch.inf).amax(1)


def _reachable_margin(model: LabelEmbeddingModel, task_id: int) -> float:
    """Cosine logits are bounded. Aiming past the bound would keep the steps long until they wreck the weights."""
    if not model.matches_by_cosine:
        return math.inf
    config = model.config
    cosine = _REACHABLE_COSINE[config.label_set.tasks[task_id].multi_label]
    return max(_MARGIN, cosine * config.scale(task_id) / config.decision(task_id).temperature)


def divergence(logits: Tensor, rehearsed: Tensor, multi_label: bool) -> Tensor:
    """The mean Kullback-Leibler divergence from the rehearsed answers."""
    if multi_label:
        logits, rehearsed = (F.pad(side[..., None], (0, 1)) for side in (logits, rehearsed))
    given, wanted = (logits / _SOFTENING).log_softmax(-1), (rehearsed / _SOFTENING).softmax(-1)
    return F.kl_div(given, wanted, reduction="batchmean") * _SOFTENING**2


class UpdateTrainer(ZooTrainer):
    """Trains on `UpdateSteps`. Takes the arguments of `ZooTrainer`, and:

    Args:
        learning: a mask of the labels whose own weights may change. Of the rest of the model, only the encoder does.
    """

    def __init__(self, *arguments: Any, learning: Tensor, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.learning = learning

    def get_train_dataloader(self) -> DataLoader:
        return self.batches(self.train_dataset, MultiTaskBatchSampler([0] * len(self.train_dataset), 1))

    def train(self, *arguments: Any, **options: Any) -> Any:
        # Dropout would look like a change of the rehearsed answers.
        rates = [(module, "p") for module in self.model.modules() if isinstance(module, nn.Dropout)]
        rates += [(module, "token_dropout") for module in self.model.modules() if hasattr(module, "token_dropout")]
        before = [getattr(*rate) for rate in rates]
        for rate in rates:
            setattr(*rate, 0.0)
        for name, parameter in self.model.named_parameters():
            if not name.startswith("encoder."):
                parameter.requires_grad_(name.startswith("label_") and bool(self.learning.any()))
        try:
            return super().train(*arguments, **options)
        finally:
            for rate, value in zip(rates, before, strict=True):
                setattr(*rate, value)

    def create_optimizer(self, model: nn.Module | None = None) -> torch.optim.Optimizer:
        groups = [
            {"params": [parameter], "preference": _BIGRAM_PREFERENCE if ".bigrams." in name else 1.0}
            for name, parameter in self.model.named_parameters()
            if parameter.requires_grad
        ]
        longest = math.inf
        if self.model.config.encoder_type == "transformer" and self.train_dataset.rows:  # a merge aims at no margin
            weights = (one.detach() for one in self.model.parameters() if one.requires_grad)
            longest = _LONGEST_STEP * math.hypot(*(float(one.norm()) for one in weights))
        self.polyak = PolyakSGD(groups, self.args.learning_rate, longest)
        self.polyak.register_step_pre_hook(self._keep_other_labels)
        self.optimizer = self.polyak
        return self.polyak

    def _keep_other_labels(self, *_: Any) -> None:
        for name, parameter in self.model.named_parameters():
            if name.startswith("label_") and parameter.grad is not None:
                parameter.grad[~self.learning] = 0

    def compute_loss(self, model: nn.Module, inputs: Any, return_outputs: bool = False, **options: Any) -> Any:
        config, task_id = self.model.config, int(inputs["task_ids"])
        task, novelty = config.label_set.tasks[task_id], self.train_dataset.novelty[config.label_set.rows(task_id)]
        logits = model(inputs["input_ids"], lengths=inputs["lengths"], task_ids=inputs["task_ids"]).logits.float()
        logits, count = config.decision(task_id).calibrated(logits, task), len(inputs.get("targets", ()))
        loss, novelty = logits.new_zeros(()), novelty.to(logits.device)
        if count:
            targets = inputs["targets"]
            counts = self.model.label_counts[config.label_set.rows(task_id)].clamp(min=5)
            wanted = _MARGIN + _NEW_LABEL_MARGIN * novelty * counts**-0.4 + _RETRAINING_MARGIN * novelty.mean() ** 2
            wanted = wanted.clamp(max=_reachable_margin(self.model, task_id))
            wanted = wanted if task.multi_label else wanted[targets]
            margins = _margins(self.model, task_id, logits[:count], targets)
            short, progress = (wanted - margins).relu(), self.state.global_step / self.state.max_steps
            # A row that is still wrong outweighs the rehearsal more and more. Among many, it may be mislabelled.
            insistence = _INSISTENCE * progress * min(1, _INSISTED_ROWS / len(self.train_dataset.rows[task_id])) ** 2
            # Huber's loss, so that one mislabelled row cannot set the size of a step.
            losses = F.huber_loss(short, torch.zeros_like(short), reduction="none")
            losses = losses + insistence * (_MARGIN / 2 - margins).relu()
            loss = losses.view(count, -1).sum(1) @ inputs["weights"] / _BATCH_ROWS
        if "rehearsed" in inputs:
            # Rehearsal stands for the old rows, and so gives way quickly as new ones outnumber them.
            weight = _REHEARSAL_WEIGHT * (1 - novelty[novelty < 1].mean()) ** 8
            loss = loss + weight * divergence(logits[count:], inputs["rehearsed"], task.multi_label)
        self.polyak.loss = float(self.accelerator.reduce(loss.detach().clamp(min=0), "mean"))
        return loss


def teach(
    model: LabelEmbeddingModel,
    settings: Settings,
    steps: UpdateSteps,
    learning: Tensor,
    checkpoints: Path | None = None,
    title: str = "Updating",
) -> None:
    """Take the `steps`. `learning` masks the labels whose own weights may change."""
    one_pass = {"epochs": 1, "min_steps": 0, "batch_size": 1, "gradient_accumulation_steps": 1}
    polyak = {"learning_rate": 1.0, "schedule": "linear", "warmup_share": 0.0, "max_grad_norm": 0.0}
    stage = settings.model_copy(update=one_pass | polyak)
    options: dict[str, Any] = {"metric": "", "title": title, "checkpoints": checkpoints}
    run_stage(UpdateTrainer, model, stage, steps, None, learning=learning, **options)
