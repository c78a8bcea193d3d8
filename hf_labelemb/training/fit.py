"""The one training path, from labelled rows to a calibrated model: prepare, train, calibrate."""

import logging
from collections.abc import Sequence
from typing import Any

from hf_labelemb.models.base import LabelEmbeddingModel
from hf_labelemb.models.errors import InputError, quoted
from hf_labelemb.models.label_set import Label
from hf_labelemb.persistence.loading import quiet_transformers
from hf_labelemb.runtime.predictor import Predictor
from hf_labelemb.training.calibrate import calibrate
from hf_labelemb.training.callbacks import latest_is_near_best
from hf_labelemb.training.job import Job
from hf_labelemb.training.label_edits import add_labels
from hf_labelemb.training.prepare import prepare
from hf_labelemb.training.stages import Refit
from hf_labelemb.training.train import METRIC, train

logger = logging.getLogger(__name__)

_REFIT_TOKENS = {True: 15_000, False: 1_500_000}  # by whether the model pads: what it trains on in some seconds


@quiet_transformers()
def fit(job: Job) -> Predictor:
    """Train the model that `job` describes, and record in its provenance how that went."""
    prepared = prepare(job)
    model, settings, rows = prepared.model, prepared.settings, prepared.rows
    held_out, is_quick = (
        len(rows.everything) - len(rows.training),
        rows.everything.token_count <= _REFIT_TOKENS[model.pads],
    )
    refit = Refit(model, settings.refit, holds_out=held_out > 0, is_quick=is_quick)
    history = train(model, settings, rows.training, rows.validation, "Training", job.checkpoints)
    scores = calibrate(model, rows, prepared.out_of_scope_texts, settings)
    # A second run has no rows to stop on, so it would repeat any decline at the end of the first.
    refits = refit.is_planned and latest_is_near_best(history, METRIC, held_out)
    if refits:
        refit.rewind()
        train(model, settings, rows.everything, None, "Training on all rows", job.checkpoints)
        scores["source"] += ", before a final training on all rows"
    model.config.provenance = model.config.provenance | {
        "settings": settings.flat(),
        "training_rows": len((rows.everything if refits else rows.training).rows.unique()),
        "history": [
            {name: value for name, value in entry.items() if name.endswith(("loss", "_f1", "accuracy", "epoch"))}
            for entry in history[:-1]
        ],
        **({"scores": scores} if scores else {}),
    }
    return Predictor(_with_labels_without_examples(model, prepared.tokenizer, job.described), prepared.tokenizer)


def _with_labels_without_examples(
    model: LabelEmbeddingModel, tokenizer: Any, described: Sequence[tuple[str | None, Label]]
) -> LabelEmbeddingModel:
    """Add the labels that are described but have no rows, where it is clear which task they belong to."""
    label_set = model.config.label_set
    used = {node for task in label_set.tasks for node in task.nodes} | {label.parent for _, label in described}
    used.add(model.config.provenance["settings"]["out_of_scope_label"])
    for task in label_set.tasks:
        owners = (task.name, None) if len(label_set.tasks) == 1 else (task.name,)
        if labels_without_examples := tuple(
            label for owner, label in described if owner in owners and label.name not in used
        ):
            names = quoted(label.name for label in labels_without_examples)
            try:
                model = add_labels(model, tokenizer, labels_without_examples, {}, task.name)
                logger.warning(f"No row has the label {names}, so the model knows it only by its description.")
            except InputError as reason:
                logger.warning(f"No row has the label {names}, so the model leaves it out. {reason}")
    return model
