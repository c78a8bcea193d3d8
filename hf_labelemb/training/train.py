"""The second stage of `fit`: training a classifier's weights."""

from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from hf_labelemb.evaluation.datasets import TokenDataset
from hf_labelemb.models.base import LabelEmbeddingModel
from hf_labelemb.runtime.precision import bf16_is_faster
from hf_labelemb.training.initialise import class_means
from hf_labelemb.training.loop import processes, usual_encoder_rate
from hf_labelemb.training.settings import Settings
from hf_labelemb.training.shortlists import sample_size
from hf_labelemb.training.stages import run_stage
from hf_labelemb.training.trainer import LabelEmbeddingTrainer

METRIC = "micro_f1"  # chooses the best epoch
# For taking in held-out rows, beside as many known ones. Adagrad has already slowed the rows that it knows well.
_LAYER_RATE_SHARE, _TABLE_RATE_SHARE = 0.2, 0.7
_STEPS_TO_KEEP = {True: 100, False: 1000}  # when batches grow, by whether there are many labels


def train(
    model: LabelEmbeddingModel,
    settings: Settings,
    training: TokenDataset,
    validation: TokenDataset | None,
    title: str,
    checkpoints: Path | None,
    optimizer_state: dict[Tensor, Any] | None = None,
) -> list[dict[str, float]]:
    """Joint training, then any fine-tuning of each task's own layers, then the labels' centroids."""
    run = partial(_run, model, training, validation, checkpoints)
    history = run(_with_larger_batches(_within_budget(settings, training), training), title, optimizer_state)
    if settings.task_epochs:
        for name, parameter in model.named_parameters():
            parameter.requires_grad_(name.startswith(("task_layers.", "label_")))
        gentle = {"epochs": settings.task_epochs, "min_steps": 0, "learning_rate": settings.learning_rate / 4}
        run(settings.model_copy(update=gentle), f"{title} task by task")
    means = class_means(model, training)
    model.label_centroids.copy_(torch.where(means.any(1, keepdim=True), means, model.label_centroids))
    return history


def take_in(
    model: LabelEmbeddingModel,
    settings: Settings,
    trained_on: TokenDataset,
    held_out: TokenDataset,
    epochs: int,
    checkpoints: Path | None,
    optimizer_state: dict[Tensor, Any],
) -> None:
    """Go on with a finished training, so that it learns the `held_out` rows too, among some that it knows."""
    order = torch.randperm(len(trained_on), generator=torch.Generator().manual_seed(settings.seed))
    rows = TokenDataset.join([held_out, trained_on.take(order[: len(held_out)])])
    settings = _with_larger_batches(settings, trained_on)
    stage = {
        "epochs": epochs,
        "min_steps": 0,
        "learning_rate": settings.learning_rate * _LAYER_RATE_SHARE,
        "encoder_learning_rate": (settings.encoder_learning_rate or usual_encoder_rate(model.config))
        * _LAYER_RATE_SHARE,
        "table_learning_rate": (settings.table_learning_rate or 0) * _TABLE_RATE_SHARE,
    }
    _run(model, rows, None, checkpoints, settings.model_copy(update=stage), "Adding the held-out rows", optimizer_state)


def _run(
    model: LabelEmbeddingModel,
    training: TokenDataset,
    validation: TokenDataset | None,
    checkpoints: Path | None,
    settings: Settings,
    title: str,
    optimizer_state: dict[Tensor, Any] | None = None,
) -> list[dict[str, float]]:
    if all(sample_size(model, task_id) for task_id in training.task_ids.unique().tolist()):
        # A sample makes the gradients of the labels' biases noisy, and matrix products take much of the time.
        settings = settings.model_copy(update={"learning_rate": settings.learning_rate / 2})
        if settings.precision == "auto" and bf16_is_faster(model.device):
            settings = settings.model_copy(update={"precision": "bf16"})
    return run_stage(
        LabelEmbeddingTrainer,
        model,
        settings,
        training,
        validation,
        metric=METRIC,
        title=title,
        checkpoints=checkpoints,
        task_mixing=settings.task_mixing,
        mixing_temperature=settings.mixing_temperature,
        optimizer_state=optimizer_state,
    )


def _within_budget(settings: Settings, training: TokenDataset) -> Settings:
    """Fewer epochs for much text, where more of them cost most and gain least, and for a teacher's labels."""
    if settings.pool_epochs and training.shares is not None:
        taught = float((training.gold.sum((training.shares < 1).long()) > 0).float().mean())
        epochs = round(taught * settings.pool_epochs + (1 - taught) * settings.epochs)
        settings = settings.model_copy(update={"epochs": epochs})
    if not settings.token_budget:
        return settings
    affordable = max(1, round(settings.token_budget / max(1, training.token_count)))
    return settings.model_copy(update={"epochs": min(settings.epochs, affordable)})


def _with_larger_batches(settings: Settings, training: TokenDataset) -> Settings:
    """Double the batches of a long run, since much of a step's time does not depend on its size."""
    has_many_labels = len(training.label_set.keys) > settings.batch_size / 2  # a batch then holds few rows of each
    steps, factor = settings.epochs * len(training) / settings.batch_size / processes().num_processes, 1
    while 2 * factor * settings.batch_size <= (settings.max_batch_size or 0):
        if steps / (2 * factor) < _STEPS_TO_KEEP[has_many_labels]:
            break
        factor *= 2
    larger = {
        "batch_size": settings.batch_size * factor,
        "min_steps": settings.min_steps // factor,
        "learning_rate": settings.learning_rate * factor**0.5,
        "table_learning_rate": settings.table_learning_rate and settings.table_learning_rate * factor**0.5,
    }
    return settings.model_copy(update=larger)
