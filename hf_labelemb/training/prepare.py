"""The first stage of `fit`: an untrained model, and tokenized rows to train and validate it on."""

import copy
import logging
from dataclasses import dataclass
from typing import Any

import torch

from hf_labelemb.data.checks import check_known
from hf_labelemb.data.examples import Examples
from hf_labelemb.data.split import hold_out
from hf_labelemb.evaluation.assess import without_label
from hf_labelemb.evaluation.datasets import TokenDataset
from hf_labelemb.models.base import LabelEmbeddingModel
from hf_labelemb.models.errors import InputError
from hf_labelemb.models.packed import Packed
from hf_labelemb.runtime.tokenizing import PackingTokenizer
from hf_labelemb.training.initialise import new_model, relabelled, start_labels, weigh_labels
from hf_labelemb.training.job import Job
from hf_labelemb.training.loop import processes
from hf_labelemb.training.pretrained import load_encoder_init
from hf_labelemb.training.settings import Settings
from hf_labelemb.training.stages import ROWS_TO_SPARE_ANY, begin_run

logger = logging.getLogger(__name__)

_ROWS_PER_LABEL_TO_SPARE_ANY = 12
_FEW_HELD_OUT, _MOST_HELD_OUT = 300, 5000  # for each task
_MAX_HELD_OUT_SHARE = 0.15


@dataclass(frozen=True)
class Rows:
    """`training` is `everything` less any rows that are held out."""

    everything: TokenDataset
    training: TokenDataset
    validation: TokenDataset | None
    source: str  # of the validation rows, in words


@dataclass(frozen=True)
class Prepared:
    """`settings` are the job's, with the name of the encoder that was chosen."""

    model: LabelEmbeddingModel
    tokenizer: Any
    settings: Settings
    rows: Rows
    out_of_scope_texts: dict[str, Packed]  # by task


def prepare(job: Job) -> Prepared:
    """Seed the run, build the model, hold rows out, and give new labels their first vectors."""
    settings, label_set, validation = job.settings, job.label_set, job.validation
    examples, out_of_scope_texts = without_label(job.examples, settings.out_of_scope_label)
    if validation:
        validation, more = without_label(validation, settings.out_of_scope_label)
        out_of_scope_texts |= {task: out_of_scope_texts.get(task, []) + texts for task, texts in more.items()}
        check_known(validation, label_set)

    begin_run(settings, job.checkpoints, [label_set, job.examples, job.validation])
    if job.base:
        tokenizer, tokenize = job.base.tokenizer, job.base.tokenize
        tokens = tokenize(examples.texts)
        model, new = relabelled(copy.deepcopy(job.base.model), label_set)
    else:
        init = load_encoder_init(settings, examples.texts)
        tokenizer, tokenize = init.tokenizer, PackingTokenizer(init.tokenizer)
        tokens, settings = tokenize(examples.texts), settings.model_copy(update={"encoder": init.name})
        model = new_model(init, settings, label_set, tokens.lengths)
        new = torch.ones(len(label_set.keys), dtype=torch.bool)
    model, new = model.to(processes().device), new.to(processes().device)
    _check_readable(model, examples, tokens)

    rows = _split(TokenDataset.from_examples(examples, tokens, label_set), examples, validation, tokenize, settings)
    weigh_labels(model, rows.everything, settings)
    start_labels(model, tokenizer, rows.training, new, settings.name_weight)
    out_of_scope_tokens = {task: tokenize(texts) for task, texts in out_of_scope_texts.items()}
    return Prepared(model, tokenizer, settings, rows, out_of_scope_tokens)


def _check_readable(model: LabelEmbeddingModel, examples: Examples, tokens: Packed) -> None:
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
) -> Rows:
    label_set, count = everything.label_set, len(everything.rows.unique())
    if validation:
        given = TokenDataset.from_examples(validation, tokenize(validation.texts), label_set)
        if not len(given):
            raise InputError("None of the validation rows has a label.")
        return Rows(everything, everything, given, "validation rows")
    labels = len(
        (everything.task_ids[everything.gold.segment_ids] * len(label_set.keys) + everything.gold.ids).unique()
    )
    if (
        settings.validation_share
        and count >= ROWS_TO_SPARE_ANY
        and len(everything) >= _ROWS_PER_LABEL_TO_SPARE_ANY * labels
    ):
        separate_tasks = len(examples.targets) * count / len(everything)
        at_least = min(_FEW_HELD_OUT * separate_tasks, _MAX_HELD_OUT_SHARE * count)
        wanted = max(min(settings.validation_share * count, _MOST_HELD_OUT * separate_tasks), at_least)
        training, held_out = map(everything.of_rows, hold_out(examples, round(wanted), settings.seed))
        if len(held_out) and len(training.by_task()) == len(examples.targets):
            return Rows(everything, training, held_out, "held-out rows")
    logger.info("No rows are held out: all are trained on, and thresholds and temperature are the defaults.")
    return Rows(everything, everything, None, "")
