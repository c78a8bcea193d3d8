"""Hot updates: teaching a trained model new rows, labels and tasks, and merging labels, with none of its old rows."""

import copy
import logging
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from scipy.optimize import minimize_scalar
from torch import Tensor
from torch.nn import functional as F

from hf_labelemb.data.examples import Examples, Target, names_of
from hf_labelemb.data.texts import label_name
from hf_labelemb.evaluation.assess import evaluate_tasks, metrics_of, score_all
from hf_labelemb.evaluation.datasets import TokenDataset
from hf_labelemb.models.base import LabelEmbeddingModel
from hf_labelemb.models.errors import InputError
from hf_labelemb.models.label_set import Label
from hf_labelemb.models.rules import UNFITTED_ABSTAIN_THRESHOLD
from hf_labelemb.persistence.loading import quiet_transformers
from hf_labelemb.runtime.predictor import Predictor
from hf_labelemb.training import label_edits
from hf_labelemb.training.calibrate import HeldOutScores, calibrate
from hf_labelemb.training.initialise import class_means, relabelled, start_labels
from hf_labelemb.training.job import Job, plan
from hf_labelemb.training.prepare import prepare
from hf_labelemb.training.rehearsal import Rehearsal, rehearsal_for
from hf_labelemb.training.settings import Settings, resolve, stored_settings
from hf_labelemb.training.stages import run_stage
from hf_labelemb.training.train import train
from hf_labelemb.training.update_trainer import UpdateSteps, UpdateTrainer, divergence

logger = logging.getLogger(__name__)

_NEW_LABEL_HANDICAP = 2.0  # in logits, on rehearsed texts
_MOST_TAKEN_SHARE = 0.1  # of the rehearsed texts, for one new label
_PLACING_ROWS = 100
_FEW_ROWS, _LEARNED, _MOST_ATTEMPTS = 100, 0.95, 3  # a few corrections are taught again if too many are still wrong
_BEFORE = ", before an update"


def _teach(
    model: LabelEmbeddingModel,
    settings: Settings,
    steps: UpdateSteps,
    learning: Tensor,
    checkpoints: Path | None = None,
    title: str = "Updating",
) -> None:
    one_pass = {"epochs": 1, "min_steps": 0, "batch_size": 1, "gradient_accumulation_steps": 1}
    polyak = {"learning_rate": 1.0, "schedule": "linear", "warmup_share": 0.0, "max_grad_norm": 0.0}
    stage = settings.model_copy(update=one_pass | polyak)
    options: dict[str, Any] = {"metric": "", "title": title, "checkpoints": checkpoints}
    run_stage(UpdateTrainer, model, stage, steps, None, learning=learning, **options)


def _start_new_tasks(model: LabelEmbeddingModel, settings: Settings, rows: TokenDataset, job: Job) -> None:
    """Train the weights that only the new tasks use, in the ordinary way. No other task can notice."""
    own = ("label_", *(f"task_layers.{task_id}." for task_id in rows.by_task()))
    for name, parameter in model.named_parameters():
        parameter.requires_grad_(name.startswith(own))
    stage = settings.model_copy(update={"weight_decay": 0.0, "task_epochs": 0})
    train(model, stage, rows, None, "Training the new task", job.checkpoints)


@torch.no_grad()
def _with_new_labels(
    model: LabelEmbeddingModel, tokenizer: Any, job: Job, task_id: int, new: Tensor, rehearsal: Rehearsal
) -> Rehearsal:
    """Place a task's new labels among its old ones, and say how many of the rehearsed texts they may take."""
    task, rows = model.config.label_set.tasks[task_id], model.config.label_set.rows(task_id)
    old_count, tokens = rehearsal.logits.shape[1], rehearsal.tokens.to(model.device)
    if model.matches_by_cosine:
        counts, examples, own = model.label_counts.clone(), defaultdict(list), torch.zeros_like(new)
        for text, target in zip(job.examples.texts, job.examples.targets[task.name], strict=True):
            for name in names_of(target):
                examples[name].append(text)
        own[rows] = new[rows]
        shots = {name: texts[:: len(texts) // _PLACING_ROWS + 1] for name, texts in examples.items()}
        label_edits.place_labels(model, tokenizer, task_id, own, shots)
        model.label_counts.copy_(counts)
    logits = score_all(model, tokens, task_id, bf16=True).logits[:, old_count:].cpu()
    # A spliced text may hold a new label's own words, so it cannot simply count against that label.
    leads = logits if task.multi_label else logits - rehearsal.logits.amax(1, keepdim=True)
    handicaps = _NEW_LABEL_HANDICAP + leads.quantile(1 - _MOST_TAKEN_SHARE, dim=0).relu()
    return replace(rehearsal, logits=torch.cat([rehearsal.logits, logits - handicaps], dim=1))


@quiet_transformers()
def update(job: Job, base: Predictor) -> LabelEmbeddingModel:
    """Teach a copy of the `base` model the rows of `job`, and report how many of them it then gets right."""
    prepared, old = prepare(job), base.model.eval()
    model, settings, new, config = prepared.model, prepared.settings, prepared.new, prepared.model.config
    old_count, everything = len(old.config.label_set.tasks), replace(prepared.rows.everything, noise=None)
    training, validation = prepared.rows.splits[0] if prepared.rows.splits else (everything, None)
    if validation and not job.validation:
        # Corrections are no fair sample of live texts, so only the rows of new tasks may set decisions.
        validation = validation.take((validation.task_ids >= old_count).nonzero()[:, 0])
        is_held = torch.isin(everything.rows, validation.rows) & (everything.task_ids >= old_count)
        training = everything.take((~is_held).nonzero()[:, 0])
    rows = replace(training, noise=None).by_task()

    start_labels(model, prepared.tokenizer, training, new, settings.name_weight)
    if len(of_new_tasks := training.take((training.task_ids >= old_count).nonzero()[:, 0])):
        _start_new_tasks(model, settings, of_new_tasks, job)
    rehearsals, texts = {}, everything.tokens.take(everything.rows.unique())
    for task_id in range(old_count):
        rehearsals[task_id] = rehearsal_for(old, prepared.tokenizer, task_id, texts, task_id in rows, settings.seed)
        if new[config.label_set.rows(task_id)].any():
            rehearsals[task_id] = _with_new_labels(model, prepared.tokenizer, job, task_id, new, rehearsals[task_id])
    before = torch.zeros_like(model.label_counts).masked_scatter(~new, old.label_counts)
    novelty = torch.where(
        new, 1, (1 - before / model.label_counts.clamp(min=1)).clamp(max=0.99) * (model.label_counts > 0)
    )
    if settings.epochs:
        steps = UpdateSteps(rows, rehearsals, novelty.cpu(), settings.epochs, model.pads, settings.seed)
        _teach(model, settings, steps, new, job.checkpoints)
        for attempt in range(2, _MOST_ATTEMPTS + 1):
            if len(training) > _FEW_ROWS or metrics_of(evaluate_tasks(model, training), False)["accuracy"] >= _LEARNED:
                break
            _teach(model, settings, steps, new, job.checkpoints, f"Updating, attempt {attempt}")
    model.label_centroids[new] = class_means(model, training)[new]

    held_out = HeldOutScores()
    if validation:
        held_out.add(model, validation, prepared.out_of_scope_texts)
    _carry_decisions(model, new, old_count)
    scores = calibrate(model, list(job.examples.targets), held_out, settings, prepared.rows.source)
    config.provenance.pop("history", None)
    config.provenance["settings"] = settings.flat()
    config.provenance["training_rows"] = config.provenance.get("training_rows", 0) + len(training.rows.unique())
    config.provenance |= {"scores": scores} if scores else {}
    _report(model, everything)
    return model


def _carry_decisions(model: LabelEmbeddingModel, new: Tensor, task_count: int) -> None:
    """Note that the old tasks' decisions are from before, and spare new labels an abstain threshold made for others."""
    config = model.config
    for task_id, task in enumerate(config.label_set.tasks[:task_count]):
        decision, is_new = config.decision(task_id), new[config.label_set.rows(task_id)].tolist()
        lenient = min(decision.min_fit, UNFITTED_ABSTAIN_THRESHOLD)
        own = {name: lenient for name, added in zip(task.names, is_new, strict=True) if added}
        source = decision.source.removesuffix(_BEFORE) + _BEFORE * (decision.source != "defaults")
        config.decisions[task.name] = replace(decision, own_min_fits=decision.own_min_fits | own, source=source)


def _report(model: LabelEmbeddingModel, rows: TokenDataset) -> None:
    for task_id, evaluation in evaluate_tasks(model, rows).items():
        name, source, metrics = evaluation.task.name, model.config.decision(task_id).source, evaluation.metrics(False)
        count, abstained = metrics["rows"], round(metrics["rows"] * (1 - metrics.get("coverage", 1)))
        logger.info(
            f"Task {name!r} now gets {round(metrics['accuracy'] * count):,} of the {count:,} given rows right"
            + (f", and abstains on {abstained:,}. " if abstained else ". ")
            + ("Its decisions are the defaults." if source == "defaults" else f"Its decisions were fitted on {source}.")
        )


def add_or_teach(
    predictor: Predictor,
    labels: tuple[Label, ...],
    examples: Mapping[str, list[str]],
    task_name: str | None = None,
    multi_label: bool = False,
) -> LabelEmbeddingModel:
    """Add the labels that are new, with no training. Examples of labels that the model has are learned by an update."""
    model, task_name = predictor.model, task_name or predictor.model.config.default_task
    known = {
        name: texts for name, texts in examples.items() if texts and (task_name, name) in model.config.label_set.keys
    }
    added = tuple(label for label in labels if label.name not in known)
    if added or not known:
        shots = {label.name: examples[label.name] for label in added if label.name in examples}
        model = label_edits.add_labels(model, predictor.tokenizer, added, shots, task_name, multi_label)
    if not known:
        return model
    base, task_id = Predictor(model, predictor.tokenizer), model.config.task_id(task_name)
    task, pairs = model.config.label_set.tasks[task_id], [(text, name) for name in known for text in known[name]]
    texts, targets = [text for text, _ in pairs], list[Target](name for _, name in pairs)
    if task.multi_label:  # an example of one tag says nothing against the others
        found = zip(base.predict(texts, task_id), pairs, strict=True)
        targets = [
            list({*map(str, tags), *(name for other, name in pairs if other == text)}) for tags, (text, _) in found
        ]
    return update(
        plan(Examples(texts, {task_name: targets}, value_types={task_name: task.value_type}), {}, base=base), base
    )


@quiet_transformers()
def merge_labels(
    predictor: Predictor, labels: list[Any], into: Any, task_name: str | None = None
) -> LabelEmbeddingModel:
    """Make several labels one, which may be one of them, another label of the task, or a new name.

    The merged label starts from their mean, and learns on rehearsed texts to take what any of them took.
    """
    old, task_id, name = predictor.model.eval(), predictor.model.config.task_id(task_name), label_name(into)
    task, rows = old.config.label_set.tasks[task_id], old.config.label_set.rows(task_id)
    positions = list(
        dict.fromkeys(task.position(label_name(one)) for one in [*[name] * (name in task.positions), *labels])
    )
    if len(positions) < 2:
        raise InputError("Merging takes at least two different labels. To change one label's name, rename it.")
    kept, gone = task.names[positions[0]], [task.names[position] for position in positions[1:]]
    model = copy.deepcopy(old)
    shares = F.normalize(old.label_counts[rows][positions] + 1, p=1, dim=0)
    with torch.no_grad():
        for tensor_name, tensor in model.state_dict().items():
            if tensor_name.startswith("label_") and tensor.is_floating_point():
                parts = tensor[rows][positions]
                tensor[rows][positions[0]] = parts.sum(0) if tensor_name == "label_counts" else shares @ parts
    model = label_edits.remove_labels(_with_parent(model, task_id, gone, kept), gone, task.name)

    settings, rehearsals = resolve(stored_settings(old.config)), {}
    for other in range(len(old.config.label_set.tasks)):
        rehearsals[other] = rehearsal_for(
            old, predictor.tokenizer, other, predictor.tokenize([]), True, settings.seed, positions * (other == task_id)
        )
    logits = rehearsals[task_id].logits.clone()
    logits[:, positions[0]] = logits[:, positions].logsumexp(1)
    remaining = [position for position in range(len(task.labels)) if position not in positions[1:]]
    rehearsals[task_id] = replace(rehearsals[task_id], logits=logits[:, remaining])
    _fit_bias(model, task_id, kept, rehearsals[task_id])
    learning = torch.tensor([key == (task.name, kept) for key in model.config.label_set.keys], device=model.device)
    _teach(
        model, settings, UpdateSteps({}, rehearsals, torch.zeros(len(learning)), 0, model.pads, settings.seed), learning
    )
    _carry_decisions(model, learning, len(rehearsals))
    return label_edits.rename_label(model, kept, name, task.name)


@torch.no_grad()
def _fit_bias(model: LabelEmbeddingModel, task_id: int, label: str, rehearsal: Rehearsal) -> None:
    """A mean of vectors is further from each one's texts than that one was. A higher bias makes up for part of that."""
    task, rows = model.config.label_set.tasks[task_id], model.config.label_set.rows(task_id)
    logits = score_all(model, rehearsal.tokens.to(model.device), task_id, bf16=True).logits.cpu()
    own = F.one_hot(torch.tensor(task.positions[label]), len(task.labels))
    best = minimize_scalar(
        lambda shift: float(divergence(logits + shift * own, rehearsal.logits, task.multi_label)), bounds=(-20, 20)
    )
    model.label_bias[rows][task.positions[label]] += best.x * model.config.decision(task_id).temperature


def _with_parent(model: LabelEmbeddingModel, task_id: int, gone: list[str], kept: str) -> LabelEmbeddingModel:
    """What lay under the labels that go now lies under the one that is kept, which is positive if one of them was."""
    task, decision = model.config.label_set.tasks[task_id], model.config.decision(task_id)
    if decision.positive_label in gone:
        model.config.decisions[task.name] = replace(decision, positive_label=kept)

    def moved(nodes: tuple[Label, ...]) -> tuple[Label, ...]:
        under = (node.parent in gone and node.name not in task.path(kept) for node in nodes)
        return tuple(replace(node, parent=kept) if moves else node for node, moves in zip(nodes, under, strict=True))

    task = replace(task, labels=moved(task.labels), inner=moved(task.inner))
    return relabelled(model, model.config.label_set.with_task(task))[0]
