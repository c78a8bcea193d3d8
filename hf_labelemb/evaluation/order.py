"""Scoring the hypernym, entailment and retrieval models."""

from typing import Any

import torch
from torch import Tensor

from hf_labelemb.evaluation.order_datasets import CaptionDataset, PairDataset
from hf_labelemb.evaluation.scores import f1_of
from hf_labelemb.models.modeling_order_pairs import OrderPairsModel
from hf_labelemb.models.modeling_order_retrieval import OrderEmbeddingForRetrieval
from hf_labelemb.runtime.order import points_of

RECALL_AT = (1, 5, 10)


def pair_energies(model: OrderPairsModel, dataset: PairDataset) -> Tensor:
    present, pairs = dataset.pairs.unique(return_inverse=True)
    points = points_of(model, dataset.texts.take(present))
    return model.energy(points[pairs[:, 0]], points[pairs[:, 1]]).cpu()


def best_threshold(energies: Tensor, labels: Tensor) -> float:
    """The threshold of highest accuracy, midway between the energies on either side of it."""
    values, groups = energies.double().unique(return_inverse=True)  # no threshold can part equal energies
    gains = torch.zeros_like(values).index_add_(0, groups, 2 * labels.double() - 1).cumsum(0)
    best = int(gains.argmax())
    above = values[best + 1] if best + 1 < len(values) else values[best] + 1e-3
    return float((values[best] + above) / 2)


def pair_scores(said_true: Tensor, labels: Tensor) -> dict[str, Any]:
    """Precision, recall and F1 are those of the true pairs."""
    hits, predicted, actual = int((said_true & labels).sum()), int(said_true.sum()), int(labels.sum())
    return {
        "accuracy": int((said_true == labels).sum()) / len(labels),
        "precision": hits / max(predicted, 1),
        "recall": hits / max(actual, 1),
        "f1": float(f1_of(hits, predicted, actual)),
        "pairs": len(labels),
    }


def retrieval_scores(energies: Tensor, image_ids: Tensor) -> dict[str, Any]:
    """From `energies` [I, C] and each caption's image: `caption_*` rank captions for an image, `image_*` the reverse.

    An image's rank is that of its best caption. A tie counts against the model, or a collapsed one would be perfect.
    """
    own = torch.arange(len(energies))[:, None] == image_ids
    true = energies.masked_fill(~own, torch.inf)
    scores: dict[str, Any] = {}
    for sought, axis in (("caption", 1), ("image", 0)):
        ranks = 1 + ((energies <= true.amin(axis, keepdim=True)) & ~own).sum(axis).double()
        scores |= {f"{sought}_recall_at_{k}": (ranks <= k).double().mean().item() for k in RECALL_AT}
        scores[f"{sought}_median_rank"] = ranks.quantile(0.5).item()
    recalls = [value for name, value in scores.items() if "recall" in name]
    return scores | {"mean_recall": sum(recalls) / len(recalls), "images": len(energies), "captions": len(image_ids)}


@torch.no_grad()
def validation_scores(model: OrderPairsModel | OrderEmbeddingForRetrieval, dataset: Any) -> dict[str, Any]:
    """The scores that choose a checkpoint. Pairs are judged at the threshold that suits them best."""
    if isinstance(dataset, CaptionDataset):
        images = model.embed_images(dataset.features.to(model.device))
        return retrieval_scores(model.energies(images, points_of(model, dataset.texts)).cpu(), dataset.image_ids)
    energies = pair_energies(model, dataset)
    return pair_scores(energies < best_threshold(energies, dataset.labels), dataset.labels)
