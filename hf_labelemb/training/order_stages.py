"""The stages that the hypernym, entailment and retrieval models share: prepare, train, calibrate."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from torch.utils.data import DataLoader

from hf_labelemb.evaluation.order import best_threshold, pair_energies, validation_scores
from hf_labelemb.evaluation.order_datasets import CaptionDataset, PairDataset
from hf_labelemb.evaluation.scores import headline
from hf_labelemb.models.modeling_order_pairs import OrderPairsModel
from hf_labelemb.models.order_points import OrderPointsModel
from hf_labelemb.models.packed import Packed
from hf_labelemb.training.calibrate import MIN_ROWS
from hf_labelemb.training.initialise import encoder_fields, pretrained_encoder
from hf_labelemb.training.loop import training_device
from hf_labelemb.training.order_settings import OrderSettings
from hf_labelemb.training.pretrained import EncoderInit
from hf_labelemb.training.sampler import MultiTaskBatchSampler
from hf_labelemb.training.stages import ROWS_TO_SPARE_ANY, run_stage
from hf_labelemb.training.thresholds import fit_calibration
from hf_labelemb.training.trainer import ZooTrainer

logger = logging.getLogger(__name__)

_MOST_HELD_OUT_PAIRS = 4000


@dataclass(frozen=True)
class Prepared:
    """An untrained model, and the tokenized rows to train, validate and calibrate it on."""

    model: Any
    tokenizer: Any
    training: Any
    validation: PairDataset | CaptionDataset | None
    source: str  # of the validation rows, in words
    threshold_pairs: PairDataset | None  # for a model that judges pairs


class OrderTrainer(ZooTrainer):
    """Trains on a `PairDataset`, an `EdgeDataset` or a `CaptionDataset`."""

    def get_train_dataloader(self) -> DataLoader:
        one_task = np.zeros(len(self.train_dataset), dtype=np.int8)
        sampler = MultiTaskBatchSampler(one_task, self._train_batch_size, seed=self.args.seed)
        return self.batches(self.train_dataset, sampler)

    def evaluate(
        self, eval_dataset: Any = None, ignore_keys: Any = None, metric_key_prefix: str = "eval"
    ) -> dict[str, float]:
        dataset = self.eval_dataset if eval_dataset is None else eval_dataset
        return self.report(headline(validation_scores(self.model.eval(), dataset)), metric_key_prefix)


def held_out_count(rows: int, settings: OrderSettings, most: int = _MOST_HELD_OUT_PAIRS) -> int:
    if settings.validation_share and rows >= ROWS_TO_SPARE_ANY:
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
    return model_class(config, pretrained_encoder(config, init)).to(training_device(settings.fine_tunes)).eval()


def train(
    model: OrderPointsModel,
    settings: OrderSettings,
    training: Any,
    validation: Any,
    checkpoints: Path | None,
    title: str = "Training",
) -> None:
    metric = "mean_recall" if isinstance(training, CaptionDataset) else "accuracy"
    run_stage(OrderTrainer, model, settings, training, validation, metric=metric, title=title, checkpoints=checkpoints)
    model.config.provenance["training_rows"] = len(training)


def calibrate(prepared: Prepared) -> None:
    """Fit the threshold of a model that judges pairs, and record the scores on any validation rows."""
    model = prepared.model
    if prepared.threshold_pairs is not None:
        _fit_threshold(model, prepared.threshold_pairs)
    if prepared.validation:
        model.config.provenance["scores"] = validation_scores(model, prepared.validation) | {"source": prepared.source}


def _fit_threshold(model: OrderPairsModel, dataset: PairDataset) -> None:
    energies = pair_energies(model, dataset)
    threshold, spread = best_threshold(energies, dataset.labels), model.config.margin / 4
    temperature = spread * fit_calibration((threshold - energies)[:, None] / spread, dataset.labels[:, None])[0]
    model.config.threshold, model.config.temperature = threshold, temperature
