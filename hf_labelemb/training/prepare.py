"""The first stage of `fit`: an untrained model, and tokenized rows to train and validate it on."""

import copy
import logging
import math
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hf_labelemb.data.examples import Examples
from hf_labelemb.data.split import folds, hold_out
from hf_labelemb.evaluation.assess import scorable, without_label
from hf_labelemb.evaluation.datasets import TokenDataset
from hf_labelemb.models.base import LabelEmbeddingModel
from hf_labelemb.models.errors import InputError
from hf_labelemb.models.heads import relabelled
from hf_labelemb.models.packed import Packed
from hf_labelemb.runtime.predictor import Predictor
from hf_labelemb.runtime.tokenizing import PackingTokenizer
from hf_labelemb.training.calibrate import MIN_ROWS
from hf_labelemb.training.initialise import new_model, weigh_labels
from hf_labelemb.training.job import Job
from hf_labelemb.training.loop import training_device
from hf_labelemb.training.noise import Noise
from hf_labelemb.training.pool import Pool
from hf_labelemb.training.pretrained import load_classifier_init
from hf_labelemb.training.settings import Settings
from hf_labelemb.training.stages import ROWS_TO_SPARE_ANY, begin_run

logger = logging.getLogger(__name__)

_TEXTS_TO_ANNOUNCE = 50_000
_ROWS_PER_LABEL_TO_SPARE_ANY = 12
_FEW_HELD_OUT, _MOST_HELD_OUT = 300, 5000  # for each task
_MAX_HELD_OUT_SHARE = 0.15
_MOST_HELD_OUT_SCORES = 2**23  # rows x labels
_ROWS_TO_SPARE_ALWAYS = 20_000  # however few they are for each label
_TARGET_SHARE = 0.2  # held out to aim at a precision or recall, where there is no time to cross-validate
# By whether the model pads:
_QUICK_TOKENS = {True: 15_000, False: 1_500_000}  # what it trains on in some seconds
_FOLDS = {True: 3, False: 5}
_POOL_FOLDS, _POOL_SCORED_ROWS = 4, 60  # with a pool, each fold takes about as long as the final training


@dataclass(frozen=True)
class Rows:
    """All labelled rows, and the `splits` of them into rows to train on and rows to calibrate on."""

    everything: TokenDataset
    splits: list[tuple[TokenDataset, TokenDataset]]
    source: str  # of the rows to calibrate on, in words
    is_quick: bool  # whether a training takes only seconds
    are_folds: bool = False

    @property
    def never_held_out(self) -> np.ndarray:
        """The rows that every split trains on."""
        parts = [self.everything, *(training for training, _ in self.splits)]
        return reduce(np.intersect1d, (part.rows.unique().numpy() for part in parts))


@dataclass(frozen=True)
class Prepared:
    """`settings` are the job's, with the name of the encoder that was chosen."""

    model: LabelEmbeddingModel
    tokenizer: Any
    tokenize: PackingTokenizer
    new: Tensor  # which of the model's labels are yet to be started
    settings: Settings
    rows: Rows
    out_of_scope_texts: dict[str, Packed]  # by task
    pool_tokens: Packed


def prepare(job: Job, pool: Pool | None = None) -> Prepared:
    """Seed the run, build the model, and split the rows. `pool` is the job's, if the model is to learn from it."""
    settings, label_set, unlabelled = job.settings, (pool or job).label_set, pool.texts if pool else []
    examples, out_of_scope_texts = without_label(job.examples, settings.out_of_scope_label)
    begin_run(settings, job.checkpoints, [job.label_set, job.examples, job.validation, *_inputs_of(job.pool)])
    if (count := len(examples.texts) + len(unlabelled)) >= _TEXTS_TO_ANNOUNCE:
        logger.info(f"Tokenizing and splitting {count:,} texts.")
    device = training_device(settings.fine_tunes)
    if job.base:
        tokenizer, tokenize = job.base.tokenizer, job.base.tokenize
        tokens, pool_tokens = tokenize(examples.texts), tokenize(unlabelled)
        model, new = relabelled(copy.deepcopy(job.base.model.to(device)), label_set)
    else:
        init = load_classifier_init(settings, examples.texts + unlabelled)
        tokenizer, tokenize = init.tokenizer, PackingTokenizer(init.tokenizer)
        tokens, settings = tokenize(examples.texts), settings.model_copy(update={"encoder": init.name})
        pool_tokens = tokenize(unlabelled)
        model = new_model(init, settings, label_set, torch.cat([tokens.lengths, pool_tokens.lengths]))
        new = torch.ones(len(label_set.keys), dtype=torch.bool)
    model, new = model.to(device), new.to(device)
    _check_readable(model, examples, tokens)
    _check_readable(model, Examples(unlabelled, {}, where=lambda row: repr(unlabelled[row][:40])), pool_tokens)

    everything = TokenDataset.from_examples(examples, tokens, label_set)
    weigh_labels(model, everything, settings)
    is_quick = everything.token_count + len(pool_tokens.ids) * len(label_set.tasks) <= _QUICK_TOKENS[model.pads]
    if settings.typo_share or settings.stray_share:
        everything = replace(everything, noise=Noise(examples.texts, tokenize, settings))
    if job.validation:
        given, more = scorable(Predictor(model, tokenizer, tokenize), job.validation, settings.out_of_scope_label)
        out_of_scope_texts |= {task: out_of_scope_texts.get(task, []) + texts for task, texts in more.items()}
        rows = Rows(everything, [(everything, given)], "validation rows", is_quick)
    elif pool and (pool.teacher or not len(everything)):  # a saved teacher may have learned any of the rows
        rows = Rows(everything, [], "held-out rows", is_quick)
    else:
        folding = (_POOL_FOLDS, _POOL_SCORED_ROWS) if pool else (_FOLDS[model.pads], _FEW_HELD_OUT)
        rows = _split(everything, examples, settings, is_quick, *folding, is_update=bool(job.base))
    out_of_scope_tokens = {task: tokenize(texts) for task, texts in out_of_scope_texts.items()}
    return Prepared(model, tokenizer, tokenize, new, settings, rows, out_of_scope_tokens, pool_tokens)


def _inputs_of(pool: Pool | None) -> list[Any]:
    """What a resumed run must have in common with the first. The teacher's label vectors stand for all of it."""
    if pool is None:
        return []
    return [pool.texts, pool.label_set, pool.teacher and pool.teacher.model.label_vectors.numpy(force=True)]


def _check_readable(model: LabelEmbeddingModel, examples: Examples, tokens: Packed) -> None:
    unread = (model.unreadable(tokens).cpu() & (tokens.lengths > 0)).nonzero()[:, 0].tolist()
    if len(tokens) and not tokens.lengths.any():
        raise InputError("Every text is empty. Check which column holds the text.")
    if unread:
        problem = (
            f"The encoder cannot read most of the words in {len(unread):,} texts, first at {examples.where(unread[0])}."
        )
        if len(unread) > len(tokens) / 4:
            raise InputError(f"{problem} Choose an encoder for their language.")
        logger.warning(problem)


def _held_out_count(everything: TokenDataset, task_count: int, share: float) -> int:
    """How many rows to hold out; 0 if there are none to spare."""
    count, gold = len(everything.rows.unique()), everything.gold
    labels = len((everything.task_ids[gold.segment_ids] * len(everything.label_set.keys) + gold.ids).unique())
    enough = min(_ROWS_PER_LABEL_TO_SPARE_ANY * labels, _ROWS_TO_SPARE_ALWAYS)
    if not share or count < ROWS_TO_SPARE_ANY or len(everything) < enough:
        return 0
    separate_tasks = task_count * count / len(everything)
    at_least = min(_FEW_HELD_OUT * separate_tasks, _MAX_HELD_OUT_SHARE * count)
    at_most = min(_MOST_HELD_OUT, _MOST_HELD_OUT_SCORES / labels * task_count) * separate_tasks
    return round(max(min(share * count, at_most), at_least))


def _split(
    everything: TokenDataset,
    examples: Examples,
    settings: Settings,
    is_quick: bool,
    fold_count: int,
    enough_rows: int,
    is_update: bool,
) -> Rows:
    """Cross-validate where one split would hold out too few rows and there is time; otherwise hold out once."""

    def usable(splits: list[tuple[Any, Any]]) -> list[tuple[TokenDataset, TokenDataset]]:
        pairs = ((everything.of_rows(training), everything.of_rows(held_out)) for training, held_out in splits)
        return [pair for pair in pairs if len(pair[1]) and len(pair[0].by_task()) == len(examples.targets)]

    has_target, share = bool(settings.target_precision or settings.target_recall), settings.validation_share
    count = _held_out_count(everything, len(examples.targets), share and max(share, _TARGET_SHARE * has_target))
    is_needed = bool(share) and (not count or (is_quick and (has_target or count < _FEW_HELD_OUT / 2)))
    if not is_update and (is_needed if settings.cross_validate is None else settings.cross_validate):
        splits = usable(folds(examples, fold_count, settings.seed))
        if not (has_target or settings.cross_validate):  # later folds would add time, and little else
            splits = splits[: math.ceil(enough_rows / max([1, *(len(held_out) for _, held_out in splits)]))]
        if sum(len(held_out) for _, held_out in splits) >= MIN_ROWS:
            return Rows(everything, splits, "cross-validated rows", is_quick, are_folds=True)
    return Rows(everything, usable([hold_out(examples, count, settings.seed)]), "held-out rows", is_quick)
