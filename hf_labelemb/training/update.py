"""Hot updates: teaching a trained model new rows, labels and tasks, with none of its old rows."""

import copy
import logging
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from hf_labelemb.data.examples import Examples, Target, names_of
from hf_labelemb.evaluation.assess import evaluate_tasks, metrics_of, score_all
from hf_labelemb.evaluation.datasets import TokenDataset
from hf_labelemb.models.base import LabelEmbeddingModel
from hf_labelemb.models.label_set import Label
from hf_labelemb.persistence.loading import quiet_transformers
from hf_labelemb.runtime.predictor import Predictor
from hf_labelemb.training import label_edits
from hf_labelemb.training.calibrate import HeldOutScores, calibrate, carry_decisions
from hf_labelemb.training.initialise import class_means, start_labels
from hf_labelemb.training.job import Job, plan
from hf_labelemb.training.prepare import Prepared, prepare
from hf_labelemb.training.rehearsal import Rehearsal, rehearsal_for
from hf_labelemb.training.settings import Settings
from hf_labelemb.training.train import take_in, train
from hf_labelemb.training.update_trainer import UpdateSteps, teach

logger = logging.getLogger(__name__)

_NEW_LABEL_HANDICAP = 2.0  # in logits, on rehearsed texts
_MOST_TAKEN_SHARE = 0.1  # of the rehearsed texts, for one new label
_PLACING_ROWS = 100
_FEW_ROWS, _LEARNED, _MOST_ATTEMPTS = 100, 0.95, 3  # a few corrections are taught again if too many are still wrong
# Of the rows that a task's labels have had. From here on, ordinary training is more accurate than rehearsal.
_MEAN_NEW_SHARE, _LEAST_NEW_SHARE = 0.4, 0.2


def _train_own_weights(model: LabelEmbeddingModel, settings: Settings, rows: TokenDataset, job: Job) -> None:
    """Train the weights that only the tasks of `rows` use, in the ordinary way. No other task can notice."""
    own = ("label_", *(f"task_layers.{task_id}." for task_id in rows.by_task()))
    for name, parameter in model.named_parameters():
        parameter.requires_grad_(name.startswith(own))
    stage = settings.model_copy(update={"weight_decay": 0.0, "task_epochs": 0})
    train(model, stage, rows, None, "Training the task's own weights", job.checkpoints)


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


def _accuracy(model: LabelEmbeddingModel, rows: TokenDataset) -> float:
    return metrics_of(evaluate_tasks(model, rows), ranking=False)["accuracy"]


def _teach_until_learned(
    model: LabelEmbeddingModel, settings: Settings, steps: UpdateSteps, new: Tensor, rows: TokenDataset, job: Job
) -> None:
    for attempt in range(1, _MOST_ATTEMPTS + 1):
        teach(model, settings, steps, new, job.checkpoints, "Updating" + f", attempt {attempt}" * (attempt > 1))
        if len(rows) > _FEW_ROWS or _accuracy(model, rows) >= _LEARNED:
            return


def _teach_if_it_helps(
    model: LabelEmbeddingModel,
    settings: Settings,
    steps: UpdateSteps,
    new: Tensor,
    rows: TokenDataset,
    validation: TokenDataset | None,
    job: Job,
) -> None:
    """Open tasks may do as well on the encoder as it is, which costs the other tasks nothing."""
    checks = validation.known_to(model.config.label_set) if validation else rows
    before = _accuracy(model, checks)
    if before >= _LEARNED and not validation:
        return
    weights = copy.deepcopy(model.state_dict())
    _teach_until_learned(model, settings, steps, new, rows, job)
    if _accuracy(model, checks) < before + (before * (1 - before) / len(checks)) ** 0.5:
        model.load_state_dict(weights)


def _novelty(model: LabelEmbeddingModel, old: LabelEmbeddingModel, new: Tensor) -> Tensor:
    """The share of each label's rows that the update brings. It is 1 only for the `new` labels."""
    before = torch.zeros_like(model.label_counts).masked_scatter(~new, old.label_counts)
    shares = (1 - before / model.label_counts.clamp(min=1)).clamp(max=0.99) * (model.label_counts > 0)
    return torch.where(new, 1, shares).cpu()


def _open_tasks(rows: TokenDataset, novelty: Tensor, old_count: int) -> list[int]:
    """The tasks with no answers to protect: new ones, and those whose new rows can stand in for their old ones."""

    def is_outweighed(task_id: int, count: int) -> bool:
        shares = novelty[rows.label_set.rows(task_id)]
        return count >= _FEW_ROWS and bool(shares.mean() >= _MEAN_NEW_SHARE and shares.min() >= _LEAST_NEW_SHARE)

    return [task for task, items in rows.by_task().items() if task >= old_count or is_outweighed(task, len(items))]


def _of_tasks(rows: TokenDataset, task_ids: list[int]) -> Tensor:
    return torch.isin(rows.task_ids, rows.task_ids.new_tensor(task_ids))


def _split(prepared: Prepared, job: Job, open_tasks: list[int]) -> tuple[TokenDataset, TokenDataset | None]:
    """Corrections are no fair sample of live texts, so only open tasks hold rows out to set decisions."""
    everything = prepared.rows.everything
    training, validation = prepared.rows.splits[0] if prepared.rows.splits else (everything, None)
    if job.validation or not validation:
        return training, validation
    is_held = torch.isin(everything.rows, validation.rows) & _of_tasks(everything, open_tasks)
    return everything.take((~is_held).nonzero()[:, 0]), everything.take(is_held.nonzero()[:, 0])


def _teach_with_rehearsal(
    prepared: Prepared,
    job: Job,
    old: LabelEmbeddingModel,
    open_tasks: list[int],
    training: TokenDataset,
    validation: TokenDataset | None,
) -> None:
    """Learn the rows, and keep the answers that the `old` model gives in all but the open tasks."""
    model, settings, new, everything = prepared.model, prepared.settings, prepared.new, prepared.rows.everything
    rows, novelty = training.by_task(), _novelty(model, old, new)
    if open_tasks:
        _train_own_weights(model, settings, training.take(_of_tasks(training, open_tasks).nonzero()[:, 0]), job)
    rehearsals, texts = {}, everything.tokens.take(everything.rows.unique())
    for task_id in sorted(set(range(len(old.config.label_set.tasks))) - set(open_tasks)):
        rehearsals[task_id] = rehearsal_for(old, prepared.tokenizer, task_id, texts, task_id in rows, settings.seed)
        if new[model.config.label_set.rows(task_id)].any():
            rehearsals[task_id] = _with_new_labels(model, prepared.tokenizer, job, task_id, new, rehearsals[task_id])
    if not settings.epochs:
        return
    steps = UpdateSteps(rows, rehearsals, novelty, settings.epochs, model.pads, settings.seed)
    if rows.keys() - open_tasks:
        _teach_until_learned(model, settings, steps, new, training, job)
    else:
        _teach_if_it_helps(model, settings, steps, new, training, validation, job)


@quiet_transformers()
def update(job: Job, base: Predictor) -> LabelEmbeddingModel:
    """Teach a copy of the `base` model the rows of `job`, and report how many of them it then gets right."""
    prepared, old = prepare(job), base.model.eval()
    model, settings, new, config = prepared.model, prepared.settings, prepared.new, prepared.model.config
    old_count, everything = len(old.config.label_set.tasks), prepared.rows.everything
    open_tasks = _open_tasks(everything, _novelty(model, old, new), old_count)
    training, validation = _split(prepared, job, open_tasks)
    optimizer_state: dict[Tensor, Any] = {}

    start_labels(model, prepared.tokenizer, training, new, settings.name_weight)
    if trains_on := len(open_tasks) == len(config.label_set.tasks):
        train(model, settings, training, None, "Training on the new rows", job.checkpoints, optimizer_state)
    else:
        _teach_with_rehearsal(prepared, job, old, open_tasks, training, validation)
        model.label_centroids[new] = class_means(model, training)[new]

    held_out = HeldOutScores()
    if validation:
        held_out.add(model, validation, prepared.out_of_scope_texts)
    if trains_on and validation and not job.validation:
        take_in(model, settings, training, validation, settings.epochs, job.checkpoints, optimizer_state)
        training = everything
    if unused := sum(len(texts) for task, texts in prepared.out_of_scope_texts.items() if task not in held_out.parts):
        logger.warning(
            f"An update does not learn from rows labelled {settings.out_of_scope_label!r}, of which there are "
            f"{unused:,}. To abstain on such texts, calibrate on rows that include them."
        )
    carry_decisions(model, new, old_count)
    scores = calibrate(model, list(job.examples.targets), held_out, settings, prepared.rows.source)
    config.provenance.pop("history", None)
    config.provenance["settings"] = settings.flat()
    config.provenance["training_rows"] = config.provenance.get("training_rows", 0) + len(training.rows.unique())
    config.provenance |= {"scores": scores} if scores else {}
    _report(model, everything)
    return model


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
