"""What a classifier is to be trained on, with its settings resolved and its label set built."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from hf_labelemb.data.checks import build_label_set
from hf_labelemb.data.examples import Examples
from hf_labelemb.data.parents import with_parents
from hf_labelemb.data.spellings import spelled_as, with_one_spelling
from hf_labelemb.evaluation.assess import without_label
from hf_labelemb.models.configuration import LabelEmbeddingConfig
from hf_labelemb.models.errors import InputError, quoted
from hf_labelemb.models.label_set import Label, LabelSet
from hf_labelemb.persistence.loading import quiet_transformers
from hf_labelemb.runtime.predictor import Predictor
from hf_labelemb.training.calibrate import check_targets
from hf_labelemb.training.pool import Pool, Unlabelled, distinct_texts, labels_to_teach, sampled, without_blank_rows
from hf_labelemb.training.settings import (
    Settings,
    given_preset,
    resolve,
    stored_settings,
    with_exact_epochs,
    with_one_target,
)

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Job:
    """Made by `plan`. With a `base` model, training continues from it: a hot update."""

    examples: Examples  # with any out-of-scope rows
    settings: Settings
    label_set: LabelSet
    described: Sequence[tuple[str | None, Label]] = ()
    base: Predictor | None = None
    validation: Examples | None = None
    checkpoints: Path | None = None
    pool: Pool | None = None  # with one, `examples` may have no rows

    @property
    def trained_tasks(self) -> LabelSet:
        """The tasks that `examples` label, so that a validation file can be read in the same way."""
        names = self.examples.targets or self.label_set.task_names
        return LabelSet(tuple(task for task in self.label_set.tasks if task.name in names))


@quiet_transformers()
def plan(
    examples: Examples,
    given: dict[str, Any],
    described: Sequence[tuple[str | None, Label]] = (),
    base: Predictor | None = None,
) -> Job:
    """Resolve the `given` settings, and check the rows and build their label set. No encoder is loaded yet."""
    settings = _update_settings(given, base.model.config) if base else _new_settings(given, _labelled_bytes(examples))
    if not settings.keep_label_spellings:
        known = [name for _, name in base.model.config.label_set.keys] if base else []
        described = [(task, replace(label, name=spelled_as(label.name, known))) for task, label in described]
        preferred = [label.name for _, label in described] + [settings.out_of_scope_label or ""]
        examples = with_one_spelling(examples, base.model.config.label_set if base else None, preferred)
    in_scope, _ = without_label(examples, settings.out_of_scope_label)
    label_set = _label_set(in_scope, settings, described, base)
    _check_label_settings(settings, label_set)
    return Job(examples, settings, label_set, described, base)


@quiet_transformers()
def plan_with_pool(
    examples: Examples, given: dict[str, Any], described: Sequence[tuple[str | None, Label]], unlabelled: Unlabelled
) -> Job:
    """As `plan`, for a model that also learns from unlabelled texts. `examples` may have no labels, or no rows."""
    examples, more_texts = without_blank_rows(examples)
    if not any(map(str.strip, unlabelled.texts)):
        raise InputError("There are no unlabelled texts, or every one is empty. Check which column holds the text.")
    texts = distinct_texts(unlabelled.texts + more_texts, examples.texts)
    if unlabelled.teacher and given_preset(given) == "auto" and not given.get("architecture"):
        given = given | {"preset": "fast"}  # a student is for speed
    if examples.texts:
        job = plan(examples, given, described)
        label_set = labels_to_teach(job.label_set, job.examples, described, unlabelled, job.settings)
    else:
        settings = _new_settings(given, sum(len(text.encode()) for text in texts), "unlabelled")
        label_set = labels_to_teach(None, examples, described, unlabelled, settings)
        _check_label_settings(settings, label_set)
        job = Job(examples, settings, label_set, described)
    return replace(job, pool=Pool(sampled(texts, label_set, job.settings), label_set, unlabelled.teacher))


def _update_settings(given: dict[str, Any], config: LabelEmbeddingConfig) -> Settings:
    fixed = {key: getattr(config, key) for key in config.settings()} | {"architecture": config.model_type}
    stored = stored_settings(config)
    fixed |= {key: stored[key] for key in ("preset", "encoder") if key in stored}
    if changed := [key for key in given.keys() & fixed.keys() if given[key] != fixed[key]]:
        raise InputError(f"A hot update keeps the model's {quoted(changed)}. Leave that out, or train a new model.")
    return resolve(stored | {"task_weights": {}} | with_exact_epochs(with_one_target(given)) | fixed)


def _labelled_bytes(examples: Examples) -> int:
    sizes = np.array([len(text.encode()) for text in examples.texts])
    return sum(int(sizes[[one is not None for one in targets]].sum()) for targets in examples.targets.values())


def _new_settings(given: dict[str, Any], text_bytes: int, kind: str = "labelled") -> Settings:
    settings = resolve(given, text_bytes)
    if given.get("preset", "auto") == "auto":
        logger.info(
            f"Preset: {settings.preset}, for {settings.architecture} on {text_bytes / 1e6:.2f} MB of {kind} text."
        )
    return settings


def _label_set(
    examples: Examples, settings: Settings, described: Sequence[tuple[str | None, Label]], base: Predictor | None
) -> LabelSet:
    label_set = build_label_set(examples, described, base.model.config.label_set if base else None)
    return with_parents(label_set, examples, described, settings.path_separator)


def _check_label_settings(settings: Settings, label_set: LabelSet) -> None:
    for task in settings.task_weights:
        label_set.task_id(task)
    if settings.parent_fallback and not any(task.parents and not task.multi_label for task in label_set.tasks):
        raise InputError(
            "parent_fallback needs a single-label task whose labels have parents. Give them with --labels, "
            "--parent-column or --path-separator."
        )
    check_targets(settings, label_set)
