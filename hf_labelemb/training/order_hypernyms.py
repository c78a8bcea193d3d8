"""Training the hypernym model."""

import copy
import logging
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tokenizers import Tokenizer, models

from hf_labelemb.data.checks import near_twins
from hf_labelemb.data.edges import Edges, PairSet, with_negatives
from hf_labelemb.evaluation.order_datasets import PairDataset
from hf_labelemb.models.configuration import RANDOM_ENCODER
from hf_labelemb.models.errors import InputError, quoted
from hf_labelemb.models.modeling_order_pairs import OrderEmbeddingForHypernyms
from hf_labelemb.models.packed import Packed
from hf_labelemb.persistence.loading import quiet_transformers
from hf_labelemb.runtime.order import HypernymPredictor, points_of, unknown_term
from hf_labelemb.runtime.tokenizing import PackingTokenizer
from hf_labelemb.training.order import begin, fit_threshold, held_out_count, new_model, record_scores, train
from hf_labelemb.training.order_batches import EdgeDataset
from hf_labelemb.training.order_settings import OrderSettings, resolve_order
from hf_labelemb.training.pretrained import EncoderInit, load_encoder_init
from hf_labelemb.training.vocabulary import PAD, UNKNOWN, without_markers

logger = logging.getLogger(__name__)

_REFIT_PAIRS = 100_000  # what a static encoder trains on in some seconds


def _table_init(terms: list[str]) -> EncoderInit:
    """A tokenizer that takes each whole term as one token, so that the static encoder is the paper's table."""
    vocabulary = {term: number for number, term in enumerate(dict.fromkeys([PAD, UNKNOWN, *terms]))}
    return EncoderInit(RANDOM_ENCODER, without_markers(Tokenizer(models.WordLevel(vocabulary, UNKNOWN)), PAD, UNKNOWN))


def _edge_dataset(texts: Packed, pairs: np.ndarray, closure: np.ndarray, settings: OrderSettings) -> EdgeDataset:
    # A small taxonomy would otherwise be one batch, and get too few steps however many epochs it is given.
    copies = math.ceil(settings.min_steps * settings.batch_size / max(settings.epochs, 1) / len(pairs))
    true = PairSet(closure) if settings.filter_negatives else None
    return EdgeDataset(texts, np.tile(pairs, (max(copies, 1), 1)), settings.negatives, true, settings.child_share)


def _pair_dataset(texts: Packed, edges: Edges) -> PairDataset:
    return PairDataset(texts, torch.from_numpy(edges.pairs), torch.as_tensor(edges.labels))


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
    resolved = resolve_order(given, OrderEmbeddingForHypernyms.config_class)
    reads_text, known = resolved.model.get("term_encoder") == "text", len(edges.terms)
    if not reads_text and (term_texts or resolved.encoder not in (None, RANDOM_ENCODER)):
        raise InputError("A lookup table has no use for an encoder or the terms' texts. Set term_encoder=text.")
    closure = edges.closure()
    if not len(closure):
        raise InputError(f"{edges.source} has no true pair to learn from.")
    pairs = closure if resolved.closure else edges.true_pairs
    logger.info(f"{len(edges.true_pairs):,} edges among {known:,} terms imply {len(closure):,} pairs.")
    if twins := near_twins(edges.terms):
        logger.warning(f"These terms differ only in how they are typed, and are kept apart: {quoted(twins, 3)}.")
    checks = validation and validation.over(edges.terms)
    terms = checks.terms if checks else edges.terms
    if len(terms) > known and not reads_text:
        raise unknown_term(terms[known], edges.terms)
    texts = [(term_texts or {}).get(term) or term for term in terms]
    begin(resolved, checkpoints, [texts, pairs, checks and checks.pairs, checks and checks.labels])
    init = load_encoder_init(resolved, texts[:known]) if reads_text else _table_init(terms)
    tokens = PackingTokenizer(init.tokenizer)(texts)
    seen, random = tokens.part(0, known), np.random.default_rng(resolved.seed)

    kept, implied = pairs, closure
    if not checks and (count := held_out_count(len(pairs), resolved)):
        held, kept = np.split(random.permutation(pairs), [count])
        checks, implied = Edges(terms, held), Edges(terms, kept).closure()
    # With no pairs to spare, the threshold is tuned on those that are trained on.
    tuning = checks or Edges(terms, random.permutation(pairs)[:_REFIT_PAIRS])
    true = PairSet(np.concatenate([closure, tuning.true_pairs])) if resolved.filter_negatives else None
    tuned_on = _pair_dataset(tokens, with_negatives(tuning, random, true))

    model = new_model(OrderEmbeddingForHypernyms, init, resolved, seen, terms=edges.terms)
    if resolved.table_scale and not reads_text:
        # Points that start close together soon put leaves below everything, where a false pair has no gradient.
        torch.nn.init.normal_(model.encoder.words.weight, std=resolved.table_scale)
    is_quick = len(pairs) <= _REFIT_PAIRS and not model.encoder.pads
    refits = len(kept) < len(pairs) and (is_quick if resolved.refit is None else resolved.refit)
    beginning = copy.deepcopy(model.state_dict()) if refits else {}
    train(model, resolved, _edge_dataset(seen, kept, implied, resolved), tuned_on if checks else None, checkpoints)
    fit_threshold(model, tuned_on)
    if checks:
        source = f"{len(tuned_on):,} {'validation' if validation else 'held-out'} pairs"
        record_scores(model, tuned_on, source + ", before a final training on all pairs" * refits)
    if refits:
        model.load_state_dict(beginning)
        train(model, resolved, _edge_dataset(seen, pairs, closure, resolved), None, checkpoints, "Training on all")
    model.config.provenance["training_rows"] = len(pairs if refits else kept)
    model.is_parent[torch.from_numpy(closure[:, 1])] = True
    if reads_text:
        model.term_points.copy_(points_of(model, seen))
    return HypernymPredictor(model, init.tokenizer)
