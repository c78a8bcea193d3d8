"""Training the entailment and retrieval models, and what the hypernym model shares with them."""

import hashlib
import logging
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader
from transformers import set_seed

from hf_labelemb.data.captions import CaptionedImages
from hf_labelemb.data.examples import Examples
from hf_labelemb.data.pairs import TextPairs
from hf_labelemb.data.split import hold_out
from hf_labelemb.evaluation.order import best_threshold, pair_energies, validation_scores
from hf_labelemb.evaluation.order_datasets import CaptionDataset, PairDataset
from hf_labelemb.evaluation.scores import headline
from hf_labelemb.models.errors import InputError
from hf_labelemb.models.modeling_order_pairs import OrderEmbeddingForEntailment, OrderPairsModel
from hf_labelemb.models.modeling_order_retrieval import OrderEmbeddingForRetrieval
from hf_labelemb.models.order_points import OrderPointsModel
from hf_labelemb.models.packed import Packed
from hf_labelemb.persistence.loading import quiet_transformers
from hf_labelemb.runtime.order import PairPredictor, RetrievalPredictor, features_of
from hf_labelemb.runtime.tokenizing import PackingTokenizer
from hf_labelemb.training.calibrate import MIN_ROWS, fit_temperature
from hf_labelemb.training.initialise import encoder_fields, pretrained_encoder
from hf_labelemb.training.loop import processes, run_trainer
from hf_labelemb.training.order_settings import OrderSettings, resolve_order
from hf_labelemb.training.pretrained import EncoderInit, load_encoder_init
from hf_labelemb.training.resume import claim_checkpoints
from hf_labelemb.training.sampler import MultiTaskBatchSampler
from hf_labelemb.training.trainer import ZooTrainer

logger = logging.getLogger(__name__)

_ROWS_TO_SPARE_ANY = 100
_MOST_HELD_OUT_PAIRS, _MOST_HELD_OUT_IMAGES = 4000, 1000


class OrderTrainer(ZooTrainer):
    """Trains on a `PairDataset`, an `EdgeDataset` or a `CaptionDataset`."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.args._n_gpu = min(self.args.n_gpu, 1)  # DataParallel cannot split a packed batch; use accelerate launch

    def get_train_dataloader(self) -> DataLoader:
        one_task = np.zeros(len(self.train_dataset), dtype=np.int8)
        sampler = MultiTaskBatchSampler(one_task, self._train_batch_size, seed=self.args.seed)
        return self.batches(self.train_dataset, sampler)

    def evaluate(
        self, eval_dataset: Any = None, ignore_keys: Any = None, metric_key_prefix: str = "eval"
    ) -> dict[str, float]:
        dataset = self.eval_dataset if eval_dataset is None else eval_dataset
        return self.report(headline(validation_scores(self.model.eval(), dataset)), metric_key_prefix)


def begin(settings: OrderSettings, checkpoints: Path | None, inputs: list[Any]) -> None:
    """Seed the run, and make sure that any checkpoints are its own."""
    if checkpoints:
        # The repr of a large array leaves most of it out.
        parts = [hashlib.sha256(part.tobytes()).digest() if isinstance(part, np.ndarray) else part for part in inputs]
        claim_checkpoints(checkpoints, [settings.flat(), *parts])
    processes()
    set_seed(settings.seed)


def held_out_count(rows: int, settings: OrderSettings, most: int = _MOST_HELD_OUT_PAIRS) -> int:
    if settings.validation_share and rows >= _ROWS_TO_SPARE_ANY:
        return min(max(round(settings.validation_share * rows), MIN_ROWS), most)
    logger.info("No rows are held out: all are trained on, and the last checkpoint is kept.")
    return 0


def new_model(
    model_class: type[OrderPointsModel], init: EncoderInit, settings: OrderSettings, texts: Packed, **fields: Any
) -> Any:
    config = model_class.config_class(**encoder_fields(init, settings, texts.lengths), **fields)
    config.provenance = {"settings": settings.flat() | {"encoder": init.name}}
    if issubclass(model_class, OrderPairsModel):  # the stock pipeline marks the second text only if asked to
        init.tokenizer.model_input_names = ["input_ids", "token_type_ids", "attention_mask"]
    return model_class(config, pretrained_encoder(config, init)).to(processes().device).eval()


def train(
    model: OrderPointsModel,
    settings: OrderSettings,
    training: Any,
    validation: Any,
    checkpoints: Path | None,
    title: str = "Training",
) -> None:
    if settings.fine_tunes and settings.freeze_word_embeddings:
        model.encoder.backbone.get_input_embeddings().requires_grad_(False)
    metric = "mean_recall" if isinstance(training, CaptionDataset) else "accuracy"
    folder = checkpoints and checkpoints / title.lower().replace(" ", "-")
    run_trainer(OrderTrainer, model, settings, training, validation, metric=metric, title=title, checkpoints=folder)
    model.requires_grad_(True)
    model.config.provenance["training_rows"] = len(training)


def fit_threshold(model: OrderPairsModel, dataset: PairDataset) -> None:
    energies = pair_energies(model, dataset)
    threshold, spread = best_threshold(energies, dataset.labels), model.config.margin / 4
    temperature = spread * fit_temperature((threshold - energies)[:, None] / spread, dataset.labels[:, None])
    model.config.threshold, model.config.temperature = threshold, temperature


def record_scores(model: OrderPointsModel, validation: Any, source: str) -> None:
    model.config.provenance["scores"] = validation_scores(model, validation) | {"source": source}


def _pair_dataset(pairs: TextPairs, tokenize: PackingTokenizer) -> PairDataset:
    rows = {text: row for row, text in enumerate(dict.fromkeys([*pairs.premises, *pairs.hypotheses]))}
    sides = torch.tensor([[rows[text] for text in side] for side in (pairs.premises, pairs.hypotheses)])
    return PairDataset(tokenize(list(rows)), sides.T, torch.tensor(pairs.labels, dtype=torch.bool))


@quiet_transformers()
def fit_entailment(
    pairs: TextPairs,
    settings: dict[str, Any] | None = None,
    validation: TextPairs | None = None,
    checkpoints: Path | None = None,
) -> PairPredictor:
    """Without `validation`, some premises are held out with all their pairs."""
    resolved = resolve_order(settings or {}, OrderEmbeddingForEntailment.config_class)
    for role, given in (("training", pairs), ("validation", validation)):
        if given and len(set(given.labels)) < 2:
            raise InputError(f"The {role} pairs all have the same answer. Give some with entailment and some without.")
    begin(resolved, checkpoints, [pairs, validation])
    init = load_encoder_init(resolved, [*pairs.premises, *pairs.hypotheses])
    tokenize = PackingTokenizer(init.tokenizer)
    training, checks = _pair_dataset(pairs, tokenize), _pair_dataset(validation, tokenize) if validation else None
    if not checks:
        by_premise = Examples(pairs.premises, {"label": list(map(str, pairs.labels))})
        kept, held = hold_out(by_premise, held_out_count(len(training), resolved), resolved.seed)
        training, checks = (
            PairDataset(training.texts, training.pairs[rows], training.labels[rows]) for rows in (kept, held)
        )
    model = new_model(OrderEmbeddingForEntailment, init, resolved, training.texts)
    train(model, resolved, training, checks or None, checkpoints)
    fit_threshold(model, checks or training)
    if checks:
        record_scores(model, checks, f"{len(checks):,} {'validation' if validation else 'held-out'} pairs")
    return PairPredictor(model, init.tokenizer)


@quiet_transformers()
def fit_retrieval(
    images: CaptionedImages,
    settings: dict[str, Any] | None = None,
    validation: CaptionedImages | None = None,
    checkpoints: Path | None = None,
) -> RetrievalPredictor:
    """Without `validation`, some images are held out with all their captions."""
    resolved = resolve_order(settings or {}, OrderEmbeddingForRetrieval.config_class)
    if len(images.images) < 2:
        raise InputError("Retrieval learns by telling images apart, so it needs at least two.")
    if validation and (images.features is None) != (validation.features is None):
        raise InputError("Give precomputed features for both the training and the validation images, or for neither.")
    parts = [images, validation] if validation else [images]
    begin(resolved, checkpoints, [one for part in parts for one in (part.images, part.captions, part.features)])
    encoder = resolved.image_encoder
    features = [features_of(part, encoder) for part in parts]
    init = load_encoder_init(resolved, images.texts)
    tokenize = PackingTokenizer(init.tokenizer)
    training, *given = (
        CaptionDataset(tokenize(part.texts), torch.from_numpy(part.owners), own)
        for part, own in zip(parts, features, strict=True)
    )
    checks = given[0] if given else None
    if not checks and (count := held_out_count(len(images.images), resolved, _MOST_HELD_OUT_IMAGES)):
        order = torch.randperm(len(images.images), generator=torch.Generator().manual_seed(resolved.seed))
        training, checks = (training.of_images(part.sort().values) for part in (order[count:], order[:count]))
    if (path := Path(encoder).expanduser()).exists():  # a saved model never names a local path
        encoder = f"local:{path.resolve().name}"
    model = new_model(
        OrderEmbeddingForRetrieval,
        init,
        resolved.model_copy(update={"image_encoder": encoder}),
        training.texts,
        feature_size=training.features.shape[1],
        image_encoder=encoder if images.features is None else None,
    )
    train(model, resolved, training, checks, checkpoints)
    if checks:
        record_scores(model, checks, f"{len(checks.features):,} {'validation' if validation else 'held-out'} images")
    return RetrievalPredictor(model, init.tokenizer)
