"""The one training path, from labelled rows to a calibrated model."""

import copy
import logging
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from transformers import set_seed

from hf_labelemb.data.checks import build_label_set, check_known
from hf_labelemb.data.examples import Examples
from hf_labelemb.data.parents import with_parents
from hf_labelemb.data.split import hold_out
from hf_labelemb.evaluation.assess import metrics_of, outcomes, without_label
from hf_labelemb.evaluation.datasets import TokenDataset
from hf_labelemb.models.base import LabelEmbeddingModel
from hf_labelemb.models.decisions import UNFITTED_MIN_FIT, Decision
from hf_labelemb.models.errors import InputError, quoted
from hf_labelemb.models.label_set import Label, LabelSet
from hf_labelemb.persistence.loading import quiet_transformers
from hf_labelemb.runtime.predictor import Predictor
from hf_labelemb.runtime.tokenizing import PackingTokenizer
from hf_labelemb.training.calibrate import MIN_ROWS, fit_decision
from hf_labelemb.training.callbacks import latest_is_near_best
from hf_labelemb.training.initialise import class_means, new_model, relabelled, start_labels, weigh_labels
from hf_labelemb.training.label_edits import add_labels
from hf_labelemb.training.loop import processes, run_trainer
from hf_labelemb.training.pretrained import load_start
from hf_labelemb.training.resume import claim_checkpoints
from hf_labelemb.training.settings import Settings, resolve, with_exact_epochs
from hf_labelemb.training.trainer import LabelEmbeddingTrainer

logger = logging.getLogger(__name__)

_METRIC = "micro_f1"
_ROWS_TO_SPARE_ANY = 100
_ROWS_PER_LABEL_TO_SPARE_ANY = 12
_FEW_HELD_OUT, _MOST_HELD_OUT = 300, 5000  # for each task
_MAX_HELD_OUT_SHARE = 0.15
_REFIT_TOKENS = {True: 15_000, False: 1_500_000}  # by whether the model pads: what it trains on in some seconds


@dataclass(frozen=True)
class Job:
    """`settings` are as the user gave them. With a `base` model, training continues from it: a hot update."""

    examples: Examples
    settings: dict[str, Any] = field(default_factory=dict)
    validation: Examples | None = None
    described: Sequence[tuple[str | None, Label]] = ()
    base: Predictor | None = None
    checkpoints: Path | None = None


@dataclass(frozen=True)
class _Rows:
    everything: TokenDataset
    training: TokenDataset
    validation: TokenDataset | None
    source: str  # of the validation rows, in words


@quiet_transformers()
def fit(job: Job) -> Predictor:
    settings = _settings_for(job)
    examples, strays = without_label(job.examples, settings.out_of_scope_label)
    validation, more_strays = (
        without_label(job.validation, settings.out_of_scope_label) if job.validation else (None, {})
    )
    label_set = _label_set_for(job, examples, settings)
    if validation:
        check_known(validation, label_set)
    if job.checkpoints:
        claim_checkpoints(job.checkpoints, [settings.flat(), label_set, job.examples, job.validation])

    processes()
    set_seed(settings.seed)
    if job.base:
        tokenizer, tokenize = job.base.tokenizer, job.base.tokenize
        tokens = tokenize(examples.texts)
        model, new = relabelled(copy.deepcopy(job.base.model), label_set)
    else:
        start = load_start(settings, examples.texts)
        tokenizer, tokenize = start.tokenizer, PackingTokenizer(start.tokenizer)
        tokens, settings = tokenize(examples.texts), settings.model_copy(update={"encoder": start.name})
        model = new_model(start, settings, label_set, tokens.lengths)
        new = torch.ones(len(label_set.keys), dtype=torch.bool)
    model, new = model.to(processes().device), new.to(processes().device)
    _check_readable(model, examples, tokens)

    rows = _split(TokenDataset.from_examples(examples, tokens, label_set), examples, validation, tokenize, settings)
    weigh_labels(model, rows.everything, settings)
    start_labels(model, tokenizer, rows.training, new, settings.name_weight)
    refits = _refits(model, rows, settings)
    beginning = copy.deepcopy(model.state_dict()) if refits else {}
    history = _train(model, settings, rows.training, rows.validation, "Training", job.checkpoints)
    stray_tokens = {task: tokenize(strays.get(task, []) + more_strays.get(task, [])) for task in strays | more_strays}
    scores = _calibrate(model, rows, stray_tokens, settings)
    # A second run has no rows to stop on, so it would repeat any decline at the end of the first.
    refits = refits and latest_is_near_best(history, _METRIC, len(rows.everything) - len(rows.training))
    if refits:
        model.load_state_dict(beginning)
        _train(model, settings, rows.everything, None, "Training on all rows", job.checkpoints)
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
    return Predictor(_with_rowless_labels(model, tokenizer, job.described), tokenizer)


def _settings_for(job: Job) -> Settings:
    given = job.settings
    if job.base:
        config = job.base.model.config
        fixed = {key: getattr(config, key) for key in config.settings()} | {"architecture": config.model_type}
        stored = config.provenance.get("settings", {"preset": "accurate" if config.backbone_config else "fast"})
        fixed |= {key: stored[key] for key in ("preset", "encoder") if key in stored}
        if changed := [key for key in given.keys() & fixed.keys() if given[key] != fixed[key]]:
            raise InputError(f"A hot update keeps the model's {quoted(changed)}. Leave that out, or train a new model.")
        return resolve(stored | {"task_weights": {}} | with_exact_epochs(given) | fixed)
    sizes = np.array([len(text.encode()) for text in job.examples.texts])
    text_bytes = sum(
        int(sizes[[one is not None for one in targets]].sum()) for targets in job.examples.targets.values()
    )
    settings = resolve(given, text_bytes)
    if given.get("preset", "auto") == "auto":
        logger.info(
            f"Preset: {settings.preset}, for {settings.architecture} on {text_bytes / 1e6:.2f} MB of labelled text."
        )
    return settings


def _label_set_for(job: Job, examples: Examples, settings: Settings) -> LabelSet:
    label_set = build_label_set(examples, job.described)
    if job.base:
        label_set = _merged(job.base.model.config.label_set, label_set)
    for task in settings.task_weights:
        label_set.task_id(task)
    label_set = with_parents(label_set, examples, job.described, settings.path_separator)
    if settings.parent_fallback and not any(task.parents and not task.multi_label for task in label_set.tasks):
        raise InputError(
            "parent_fallback needs a single-label task whose labels have parents. Give them with --labels, "
            "--parent-column or --path-separator."
        )
    return label_set


def label_set_for_validation(examples: Examples) -> LabelSet:
    """The tasks and labels of training rows, so that a validation file is read in the same way."""
    logging.disable(logging.WARNING)  # `fit` will report on these rows
    try:
        return with_parents(build_label_set(examples), examples)
    finally:
        logging.disable(logging.NOTSET)


def _merged(known: LabelSet, found: LabelSet) -> LabelSet:
    for task in found.tasks:
        if task.name in known.task_names:
            old = known.tasks[known.task_id(task.name)]
            if old.multi_label != task.multi_label:
                raise InputError(
                    f"Task {task.name!r} takes {'lists of tags' if old.multi_label else 'one label'} per row."
                )
            task = old.with_labels(
                old.labels + tuple(label for label in task.labels if label.name not in old.positions)
            )
        known = known.with_task(task)
    return known


def _check_readable(model: LabelEmbeddingModel, examples: Examples, tokens: Any) -> None:
    unread = (model.unreadable(tokens).cpu() & (tokens.lengths > 0)).nonzero()[:, 0].tolist()
    if not tokens.lengths.any():
        raise InputError("Every text is empty. Check which column holds the text.")
    if unread:
        problem = (
            f"The encoder cannot read most of the words in {len(unread):,} texts, first at {examples.where(unread[0])}."
        )
        if len(unread) > len(tokens) / 4:
            raise InputError(f"{problem} Choose an encoder for their language.")
        logger.warning(problem)


def _split(
    everything: TokenDataset,
    examples: Examples,
    validation: Examples | None,
    tokenize: PackingTokenizer,
    settings: Settings,
) -> _Rows:
    label_set, count = everything.label_set, len(everything.rows.unique())
    if validation:
        given = TokenDataset.from_examples(validation, tokenize(validation.texts), label_set)
        if not len(given):
            raise InputError("None of the validation rows has a label.")
        return _Rows(everything, everything, given, "validation rows")
    labels = len((everything.task_ids[everything.gold.owners] * len(label_set.keys) + everything.gold.ids).unique())
    if (
        settings.validation_share
        and count >= _ROWS_TO_SPARE_ANY
        and len(everything) >= _ROWS_PER_LABEL_TO_SPARE_ANY * labels
    ):
        separate_tasks = len(examples.targets) * count / len(everything)
        at_least = min(_FEW_HELD_OUT * separate_tasks, _MAX_HELD_OUT_SHARE * count)
        wanted = max(min(settings.validation_share * count, _MOST_HELD_OUT * separate_tasks), at_least)
        training, held_out = map(everything.of_rows, hold_out(examples, round(wanted), settings.seed))
        if len(held_out) and len(training.by_task()) == len(examples.targets):
            return _Rows(everything, training, held_out, "held-out rows")
    logger.info("No rows are held out: all are trained on, and thresholds and temperature are the defaults.")
    return _Rows(everything, everything, None, "")


def _refits(model: LabelEmbeddingModel, rows: _Rows, settings: Settings) -> bool:
    """Whether to train again with the held-out rows: by default, when that takes only seconds."""
    is_quick = rows.everything.token_count <= _REFIT_TOKENS[model.pads]
    return len(rows.training) < len(rows.everything) and bool(is_quick if settings.refit is None else settings.refit)


def _within_budget(settings: Settings, training: TokenDataset) -> Settings:
    """Fewer epochs for much text, where more of them cost most and gain least."""
    if not settings.token_budget:
        return settings
    affordable = max(1, round(settings.token_budget / max(1, training.token_count)))
    return settings.model_copy(update={"epochs": min(settings.epochs, affordable)})


def _train(
    model: LabelEmbeddingModel,
    settings: Settings,
    training: TokenDataset,
    validation: TokenDataset | None,
    title: str,
    checkpoints: Path | None,
) -> list[dict[str, float]]:
    """Joint training, then any fine-tuning of each task's own layers, then the labels' centroids."""

    def run(stage: Settings, title: str) -> list[dict[str, float]]:
        return run_trainer(
            LabelEmbeddingTrainer,
            model,
            stage,
            training,
            validation,
            metric=_METRIC,
            title=title,
            checkpoints=checkpoints and checkpoints / title.lower().replace(" ", "-"),
            task_mixing=stage.task_mixing,
            mixing_temperature=stage.mixing_temperature,
        )

    if settings.fine_tunes and settings.freeze_word_embeddings:
        model.encoder.backbone.get_input_embeddings().requires_grad_(False)
    history = run(_within_budget(settings, training), title)
    if settings.task_epochs:
        for name, parameter in model.named_parameters():
            parameter.requires_grad_(name.startswith(("task_layers.", "label_")))
        gentle = {"epochs": settings.task_epochs, "min_steps": 0, "learning_rate": settings.learning_rate / 4}
        run(settings.model_copy(update=gentle), f"{title} task by task")
    model.requires_grad_(True)
    means = class_means(model, training)
    model.label_centroids.copy_(torch.where(means.any(1, keepdim=True), means, model.label_centroids))
    return history


def _calibrate(model: LabelEmbeddingModel, rows: _Rows, strays: dict[str, Any], settings: Settings) -> dict[str, Any]:
    """Fit the decisions of each task that has enough validation rows, and return the scores on those rows."""
    config = model.config
    enough = (
        {task for task, items in rows.validation.by_task().items() if len(items) >= MIN_ROWS}
        if rows.validation
        else set()
    )
    for task_id in rows.everything.by_task():
        name = config.label_set.tasks[task_id].name
        if task_id in enough or name not in config.decisions:
            config.decisions[name] = Decision(min_tags=settings.min_tags, min_fit=UNFITTED_MIN_FIT)
        config.decisions[name] = replace(config.decisions[name], parent_fallback=settings.parent_fallback)
        if task_id not in enough and settings.target_precision:
            logger.warning(f"Task {name!r} has too few validation rows to aim for a precision, so none is enforced.")
    if not rows.validation:
        return {}
    found = outcomes(model, rows.validation)
    for task_id in enough:
        outcome = found[task_id]
        with torch.no_grad():
            stray = strays.get(outcome.task.name)
            stray_scores = model.read(stray.to(model.device), task_id) if stray else None
        decision = config.decisions[outcome.task.name] = fit_decision(
            outcome, model.anchors(task_id), stray_scores, settings, rows.source
        )
        scores = replace(outcome.scores, logits=outcome.scores.logits / decision.temperature)
        texts = rows.validation.tokens.take(outcome.rows).to(model.device)
        found[task_id] = replace(outcome, scores=scores, verdicts=model.decide(texts, task_id, scores))
    return metrics_of(found) | {"source": f"{len(rows.validation.rows.unique()):,} {rows.source}"}


def _with_rowless_labels(
    model: LabelEmbeddingModel, tokenizer: Any, described: Sequence[tuple[str | None, Label]]
) -> LabelEmbeddingModel:
    """Add the labels that are described but have no rows, where it is clear which task they belong to."""
    label_set = model.config.label_set
    used = {node for task in label_set.tasks for node in task.nodes} | {label.parent for _, label in described}
    used.add(model.config.provenance["settings"]["out_of_scope_label"])
    for task in label_set.tasks:
        owners = (task.name, None) if len(label_set.tasks) == 1 else (task.name,)
        if rowless := tuple(label for owner, label in described if owner in owners and label.name not in used):
            names = quoted(label.name for label in rowless)
            try:
                model = add_labels(model, tokenizer, rowless, {}, task.name)
                logger.warning(f"No row has the label {names}, so the model knows it only by its description.")
            except InputError as reason:
                logger.warning(f"No row has the label {names}, so the model leaves it out. {reason}")
    return model
