"""The second stage of `fit`: training a classifier's weights."""

from pathlib import Path

import torch

from hf_labelemb.evaluation.datasets import TokenDataset
from hf_labelemb.models.base import LabelEmbeddingModel
from hf_labelemb.training.initialise import class_means
from hf_labelemb.training.settings import Settings
from hf_labelemb.training.stages import run_stage
from hf_labelemb.training.trainer import LabelEmbeddingTrainer

METRIC = "micro_f1"  # chooses the best epoch


def train(
    model: LabelEmbeddingModel,
    settings: Settings,
    training: TokenDataset,
    validation: TokenDataset | None,
    title: str,
    checkpoints: Path | None,
) -> list[dict[str, float]]:
    """Joint training, then any fine-tuning of each task's own layers, then the labels' centroids."""

    def run(stage: Settings, title: str) -> list[dict[str, float]]:
        return run_stage(
            LabelEmbeddingTrainer,
            model,
            stage,
            training,
            validation,
            metric=METRIC,
            title=title,
            checkpoints=checkpoints,
            task_mixing=stage.task_mixing,
            mixing_temperature=stage.mixing_temperature,
        )

    history = run(_within_budget(settings, training), title)
    if settings.task_epochs:
        for name, parameter in model.named_parameters():
            parameter.requires_grad_(name.startswith(("task_layers.", "label_")))
        gentle = {"epochs": settings.task_epochs, "min_steps": 0, "learning_rate": settings.learning_rate / 4}
        run(settings.model_copy(update=gentle), f"{title} task by task")
    means = class_means(model, training)
    model.label_centroids.copy_(torch.where(means.any(1, keepdim=True), means, model.label_centroids))
    return history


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
