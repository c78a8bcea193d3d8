"""Training the entailment and retrieval models."""

from pathlib import Path
from typing import Any

import torch

from hf_labelemb.data.captions import CaptionedImages
from hf_labelemb.data.examples import Examples
from hf_labelemb.data.pairs import TextPairs
from hf_labelemb.data.split import hold_out
from hf_labelemb.evaluation.order_datasets import CaptionDataset, PairDataset
from hf_labelemb.models.errors import InputError
from hf_labelemb.models.modeling_order_pairs import OrderEmbeddingForEntailment
from hf_labelemb.models.modeling_order_retrieval import OrderEmbeddingForRetrieval
from hf_labelemb.persistence.loading import quiet_transformers
from hf_labelemb.runtime.order import PairPredictor, RetrievalPredictor, features_of
from hf_labelemb.runtime.tokenizing import PackingTokenizer
from hf_labelemb.training.order_settings import EntailmentSettings, RetrievalSettings
from hf_labelemb.training.order_stages import Prepared, calibrate, held_out_count, new_model, train
from hf_labelemb.training.pretrained import load_encoder_init
from hf_labelemb.training.stages import begin_run

_MOST_HELD_OUT_IMAGES = 1000


@quiet_transformers()
def fit_entailment(
    pairs: TextPairs,
    settings: dict[str, Any] | None = None,
    validation: TextPairs | None = None,
    checkpoints: Path | None = None,
) -> PairPredictor:
    """Without `validation`, some premises are held out with all their pairs."""
    resolved = EntailmentSettings.resolve(settings or {})
    prepared = _prepare_entailment(pairs, resolved, validation, checkpoints)
    train(prepared.model, resolved, prepared.training, prepared.validation, checkpoints)
    calibrate(prepared)
    return PairPredictor(prepared.model, prepared.tokenizer)


@quiet_transformers()
def fit_retrieval(
    images: CaptionedImages,
    settings: dict[str, Any] | None = None,
    validation: CaptionedImages | None = None,
    checkpoints: Path | None = None,
) -> RetrievalPredictor:
    """Without `validation`, some images are held out with all their captions."""
    resolved = RetrievalSettings.resolve(settings or {})
    prepared = _prepare_retrieval(images, resolved, validation, checkpoints)
    train(prepared.model, resolved, prepared.training, prepared.validation, checkpoints)
    calibrate(prepared)
    return RetrievalPredictor(prepared.model, prepared.tokenizer)


def _pair_dataset(pairs: TextPairs, tokenize: PackingTokenizer) -> PairDataset:
    rows = {text: row for row, text in enumerate(dict.fromkeys([*pairs.premises, *pairs.hypotheses]))}
    sides = torch.tensor([[rows[text] for text in side] for side in (pairs.premises, pairs.hypotheses)])
    return PairDataset(tokenize(list(rows)), sides.T, torch.tensor(pairs.labels, dtype=torch.bool))


def _prepare_entailment(
    pairs: TextPairs, settings: EntailmentSettings, validation: TextPairs | None, checkpoints: Path | None
) -> Prepared:
    for role, given in (("training", pairs), ("validation", validation)):
        if given and len(set(given.labels)) < 2:
            raise InputError(f"The {role} pairs all have the same answer. Give some with entailment and some without.")
    begin_run(settings, checkpoints, [pairs, validation])
    init = load_encoder_init(settings, [*pairs.premises, *pairs.hypotheses])
    tokenize = PackingTokenizer(init.tokenizer)
    training = _pair_dataset(pairs, tokenize)
    validating = _pair_dataset(validation, tokenize) if validation else None
    if not validating:
        by_premise = Examples(pairs.premises, {"label": list(map(str, pairs.labels))})
        kept, held = hold_out(by_premise, held_out_count(len(training), settings), settings.seed)
        training, validating = (
            PairDataset(training.texts, training.pairs[rows], training.labels[rows]) for rows in (kept, held)
        )
    model = new_model(OrderEmbeddingForEntailment, init, settings, training.texts)
    source = f"{len(validating):,} {'validation' if validation else 'held-out'} pairs"
    return Prepared(model, init.tokenizer, training, validating or None, source, validating or training)


def _prepare_retrieval(
    images: CaptionedImages, settings: RetrievalSettings, validation: CaptionedImages | None, checkpoints: Path | None
) -> Prepared:
    if len(images.images) < 2:
        raise InputError("Retrieval learns by telling images apart, so it needs at least two.")
    if validation and (images.features is None) != (validation.features is None):
        raise InputError("Give precomputed features for both the training and the validation images, or for neither.")
    parts = [images, validation] if validation else [images]
    begin_run(settings, checkpoints, [one for part in parts for one in (part.images, part.captions, part.features)])
    encoder = settings.image_encoder
    features = [features_of(part, encoder) for part in parts]
    init = load_encoder_init(settings, images.texts)
    tokenize = PackingTokenizer(init.tokenizer)
    training, *given = (
        CaptionDataset(tokenize(part.texts), torch.from_numpy(part.owners), own)
        for part, own in zip(parts, features, strict=True)
    )
    validating = given[0] if given else None
    if not validating and (count := held_out_count(len(images.images), settings, _MOST_HELD_OUT_IMAGES)):
        order = torch.randperm(len(images.images), generator=torch.Generator().manual_seed(settings.seed))
        training, validating = (training.of_images(part.sort().values) for part in (order[count:], order[:count]))
    if (path := Path(encoder).expanduser()).exists():  # a saved model never names a local path
        encoder = f"local:{path.resolve().name}"
    model = new_model(
        OrderEmbeddingForRetrieval,
        init,
        settings.model_copy(update={"image_encoder": encoder}),
        training.texts,
        feature_size=training.features.shape[1],
        image_encoder=encoder if images.features is None else None,
    )
    source = f"{len(validating.features):,} {'validation' if validation else 'held-out'} images" if validating else ""
    return Prepared(model, init.tokenizer, training, validating, source, threshold_pairs=None)
