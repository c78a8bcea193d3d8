"""Training the hypernym model."""

import logging
import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tokenizers import Tokenizer, models

from hf_labelemb.data.edges import Edges, PairSet, with_negatives
from hf_labelemb.data.spellings import near_twins
from hf_labelemb.evaluation.order_datasets import PairDataset
from hf_labelemb.models.configuration import RANDOM_ENCODER
from hf_labelemb.models.errors import InputError, quoted
from hf_labelemb.models.modeling_order_pairs import OrderEmbeddingForHypernyms
from hf_labelemb.models.packed import Packed
from hf_labelemb.persistence.loading import quiet_transformers
from hf_labelemb.runtime.order import HypernymPredictor, points_of, unknown_term
from hf_labelemb.runtime.tokenizing import PackingTokenizer
from hf_labelemb.training.order_batches import EdgeDataset
from hf_labelemb.training.order_settings import HypernymSettings
from hf_labelemb.training.order_stages import Prepared, calibrate, held_out_count, new_model, train
from hf_labelemb.training.pretrained import EncoderInit, load_encoder_init
from hf_labelemb.training.stages import Refit, begin_run
from hf_labelemb.training.vocabulary import PAD, UNKNOWN, without_markers

logger = logging.getLogger(__name__)

_REFIT_PAIRS = 100_000  # what a static encoder trains on in some seconds


@dataclass(frozen=True)
class _PreparedTerms(Prepared):
    terms: Packed  # those of the training edges
    closure: np.ndarray  # every pair that those edges imply
    pairs: np.ndarray  # the true pairs to learn, with any that are held out
    held_out: int


@quiet_transformers()
def fit_hypernyms(
    edges: Edges,
    settings: dict[str, Any] | None = None,
    validation: Edges | None = None,
    term_texts: Mapping[str, str] | None = None,
    checkpoints: Path | None = None,
) -> HypernymPredictor:
    """Learn from the true pairs of `edges` and all that they imply.

    Args:
        validation: pairs to choose the checkpoint and the threshold; if none is labelled false, false ones are drawn.
            Without it, some of the implied pairs are held out.
        term_texts: what a text encoder reads for each term, in place of its name. Implies `term_encoder=text`.
    """
    given = ({"term_encoder": "text"} if term_texts else {}) | (settings or {})
    resolved = HypernymSettings.resolve(given)
    prepared = _prepare(edges, resolved, validation, term_texts, checkpoints)
    model, pairs = prepared.model, prepared.pairs
    is_quick = len(pairs) <= _REFIT_PAIRS and not model.encoder.pads
    refit = Refit(model, resolved.refit, holds_out=prepared.held_out > 0, is_quick=is_quick)
    train(model, resolved, prepared.training, prepared.validation, checkpoints)
    calibrate(prepared)
    if refit.is_planned:
        refit.rewind()
        everything = _edge_dataset(prepared.terms, pairs, prepared.closure, resolved)
        train(model, resolved, everything, None, checkpoints, "Training on all")
        model.config.provenance["scores"]["source"] += ", before a final training on all pairs"
    # Not the length of the data set, which repeats the pairs of a small taxonomy.
    model.config.provenance["training_rows"] = len(pairs) - (0 if refit.is_planned else prepared.held_out)
    model.is_parent[torch.from_numpy(prepared.closure[:, 1])] = True
    if resolved.reads_text:
        model.term_points.copy_(points_of(model, prepared.terms))
    return HypernymPredictor(model, prepared.tokenizer)


def _prepare(
    edges: Edges,
    settings: HypernymSettings,
    validation: Edges | None,
    term_texts: Mapping[str, str] | None,
    checkpoints: Path | None,
) -> _PreparedTerms:
    reads_text, known = settings.reads_text, len(edges.terms)
    if not reads_text and (term_texts or settings.encoder not in (None, RANDOM_ENCODER)):
        raise InputError("A lookup table has no use for an encoder or the terms' texts. Set term_encoder=text.")
    closure = edges.closure()
    if not len(closure):
        raise InputError(f"{edges.source} has no true pair to learn from.")
    pairs = closure if settings.closure else edges.true_pairs
    logger.info(f"{len(edges.true_pairs):,} edges among {known:,} terms imply {len(closure):,} pairs.")
    if twins := near_twins(edges.terms):
        logger.warning(f"These terms differ only in how they are typed, and are kept apart: {quoted(twins, 3)}.")
    validating = validation and validation.over(edges.terms)
    terms = validating.terms if validating else edges.terms
    if len(terms) > known and not reads_text:
        raise unknown_term(terms[known], edges.terms)
    texts = [(term_texts or {}).get(term) or term for term in terms]
    begin_run(settings, checkpoints, [texts, pairs, validating and validating.pairs, validating and validating.labels])
    init = load_encoder_init(settings, texts[:known]) if reads_text else _table_init(terms)
    tokens = PackingTokenizer(init.tokenizer)(texts)
    seen, random = tokens.part(0, known), np.random.default_rng(settings.seed)

    kept, implied = pairs, closure
    if not validating and (count := held_out_count(len(pairs), settings)):
        held, kept = np.split(random.permutation(pairs), [count])
        validating, implied = Edges(terms, held), Edges(terms, kept).closure()
    # With no pairs to spare, the threshold is tuned on those that are trained on.
    tuning = validating or Edges(terms, random.permutation(pairs)[:_REFIT_PAIRS])
    true = PairSet(np.concatenate([closure, tuning.true_pairs])) if settings.filter_negatives else None
    tuned_on = _pair_dataset(tokens, with_negatives(tuning, random, true))

    model = new_model(OrderEmbeddingForHypernyms, init, settings, seen, terms=edges.terms)
    if settings.table_scale and not reads_text:
        # Points that start close together soon put leaves below everything, where a false pair has no gradient.
        torch.nn.init.normal_(model.encoder.words.weight, std=settings.table_scale)
    return _PreparedTerms(
        model,
        init.tokenizer,
        training=_edge_dataset(seen, kept, implied, settings),
        validation=tuned_on if validating else None,
        source=f"{len(tuned_on):,} {'validation' if validation else 'held-out'} pairs",
        threshold_pairs=tuned_on,
        terms=seen,
        closure=closure,
        pairs=pairs,
        held_out=len(pairs) - len(kept),
    )


def _table_init(terms: list[str]) -> EncoderInit:
    """A tokenizer that takes each whole term as one token, so that the static encoder is the paper's table."""
    vocabulary = {term: number for number, term in enumerate(dict.fromkeys([PAD, UNKNOWN, *terms]))}
    return EncoderInit(RANDOM_ENCODER, without_markers(Tokenizer(models.WordLevel(vocabulary, UNKNOWN)), PAD, UNKNOWN))


def _edge_dataset(texts: Packed, pairs: np.ndarray, closure: np.ndarray, settings: HypernymSettings) -> EdgeDataset:
    # A small taxonomy would otherwise be one batch, and get too few steps however many epochs it is given.
    copies = math.ceil(settings.min_steps * settings.batch_size / max(settings.epochs, 1) / len(pairs))
    true = PairSet(closure) if settings.filter_negatives else None
    return EdgeDataset(texts, np.tile(pairs, (max(copies, 1), 1)), settings.negatives, true, settings.child_share)


def _pair_dataset(texts: Packed, edges: Edges) -> PairDataset:
    return PairDataset(texts, torch.from_numpy(edges.pairs), torch.as_tensor(edges.labels))
