"""What the training of every model shares: beginning a run, a stage of the Trainer, and refitting."""

import copy
import hashlib
from pathlib import Path
from typing import Any

import numpy as np
from transformers import set_seed

from hf_labelemb.models.zoo_model import ZooModel
from hf_labelemb.training.loop import processes, run_trainer
from hf_labelemb.training.resume import claim_checkpoints
from hf_labelemb.training.settings import CommonSettings
from hf_labelemb.training.trainer import ZooTrainer

ROWS_TO_SPARE_ANY = 100  # with fewer, none is held out


def begin_run(settings: CommonSettings, checkpoints: Path | None, inputs: list[Any]) -> None:
    """Seed the run, and make sure that any checkpoints are those of a run on the same settings and `inputs`."""
    if checkpoints:
        # The repr of a large array leaves most of it out.
        parts = [hashlib.sha256(part.tobytes()).digest() if isinstance(part, np.ndarray) else part for part in inputs]
        claim_checkpoints(checkpoints, [settings.flat(), *parts])
    processes()
    set_seed(settings.seed)


def run_stage(
    trainer_class: type[ZooTrainer],
    model: ZooModel,
    settings: CommonSettings,
    training: Any,
    validation: Any,
    *,
    metric: str,
    title: str,
    checkpoints: Path | None,
    **trainer_options: Any,
) -> list[dict[str, float]]:
    """`run_trainer`, with word embeddings frozen if the settings say so. Afterwards no weight is frozen.

    The stage keeps its checkpoints in a subfolder of `checkpoints` that is named after its `title`.
    """
    if settings.fine_tunes and settings.freeze_word_embeddings:
        model.encoder.backbone.get_input_embeddings().requires_grad_(False)
    folder = checkpoints and checkpoints / title.lower().replace(" ", "-")
    history = run_trainer(
        trainer_class,
        model,
        settings,
        training,
        validation,
        metric=metric,
        title=title,
        checkpoints=folder,
        **trainer_options,
    )
    model.requires_grad_(True)
    return history


class Refit:
    """A second training, from the same first weights, that takes in the held-out rows. Make it before the first.

    Args:
        model: the untrained model.
        wanted: the setting `refit`. None means yes if `is_quick`.
        holds_out: whether the first training leaves any rows out.
        is_quick: whether a training takes only seconds.
    """

    def __init__(self, model: ZooModel, wanted: bool | None, *, holds_out: bool, is_quick: bool) -> None:
        self.is_planned = holds_out and (is_quick if wanted is None else wanted)
        self._model, self._first_weights = model, copy.deepcopy(model.state_dict()) if self.is_planned else {}

    def rewind(self) -> None:
        """Put the first weights back. What calibration stored in the config stays."""
        self._model.load_state_dict(self._first_weights)
