"""Asking a hypernym, entailment or retrieval model about raw strings."""

import difflib
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from hf_labelemb.data.captions import CaptionedImages
from hf_labelemb.data.inputs import as_texts
from hf_labelemb.data.texts import label_name
from hf_labelemb.models.errors import InputError, quoted
from hf_labelemb.models.order_points import OrderPointsModel
from hf_labelemb.models.packed import Packed
from hf_labelemb.runtime.tokenizing import PackingTokenizer
from hf_labelemb.runtime.vision import image_features


@torch.no_grad()
def points_of(model: OrderPointsModel, texts: Packed) -> Tensor:
    """The points of any number of texts, read in batches of like length."""
    order = texts.lengths.argsort(stable=True)
    batches = texts.take(order).split(model.encoder.batch_tokens)
    return torch.cat([model.embed(batch.to(model.device)) for batch in batches])[order.argsort()]


def features_of(images: CaptionedImages, encoder: str | None) -> Tensor:
    """The features that came with the images, or else those that `encoder` finds in their files."""
    if images.features is not None:
        return torch.from_numpy(images.features)
    if encoder is None or encoder.startswith("local:"):
        raise InputError(
            f"The model was trained on features from {encoder or 'elsewhere'}, and cannot compute them itself. "
            "Give the images' features, or name the vision model with --image-encoder."
        )
    paths = [images.folder / Path(image).expanduser() for image in images.images]
    for row, path in enumerate(paths):
        if not path.is_file():
            raise InputError(f"{images.where(row)}: there is no image at {path}. Paths count from the table's folder.")
    return image_features(paths, encoder, images.where)


class OrderPredictor:
    """A model in evaluation mode behind its fast tokenizer. Takes what `load_folder` and the fit functions return."""

    def __init__(self, model: Any, tokenizer: Any) -> None:
        self.model, self.tokenizer, self.tokenize = model.eval(), tokenizer, PackingTokenizer(tokenizer)

    def points(self, texts: list[str]) -> Tensor:
        tokens = self.tokenize(as_texts(texts))
        if not len(tokens) or not tokens.lengths.all():  # it would lie at the origin, above everything
            raise InputError("A text is empty, so there is nothing to compare.")
        return points_of(self.model, tokens)


class PairPredictor(OrderPredictor):
    def energies(self, specific: list[str], general: list[str]) -> Tensor:
        if len(specific) != len(general):
            raise InputError(f"There are {len(specific):,} first texts but {len(general):,} second ones.")
        return self.model.energy(*self.points([*specific, *general]).chunk(2)).cpu()

    def judge(self, specific: list[str], general: list[str]) -> list[dict[str, Any]]:
        """For each pair its `label` and `score`, as the stock pipeline gives them, and its `energy`."""
        energies = self.energies(specific, general)
        scores, best = self.model.logits_of(energies).softmax(1).max(1)
        columns = zip(best.tolist(), scores.tolist(), energies.tolist(), strict=True)
        return [{"label": self.model.config.answers[yes], "score": p, "energy": energy} for yes, p, energy in columns]


class HypernymPredictor(PairPredictor):
    """A term seen in training is found by its name. With a text encoder, any other string is read as a new term."""

    @cached_property
    def positions(self) -> dict[str, int]:
        return {term: position for position, term in enumerate(self.model.config.terms)}

    def points(self, texts: list[str]) -> Tensor:
        names = list(map(label_name, texts))
        rows = torch.tensor([self.positions.get(name, -1) for name in names], dtype=torch.long)
        new = [name for name in names if name not in self.positions]
        if self.model.config.term_encoder == "table":
            if new:
                raise unknown_term(new[0], self.model.config.terms)
            return super().points(names)
        points = self.model.term_points[rows]
        if new:
            points[rows < 0] = super().points(new)
        return points

    def ancestors(self, term: str, count: int = 10) -> list[dict[str, Any]]:
        """The likeliest ancestors among the terms that have children, each with its probability and energy."""
        terms, name = self.model.config.terms, label_name(term)
        candidates = [terms[row] for row in self.model.is_parent.nonzero()[:, 0].tolist() if terms[row] != name]
        if not candidates:
            return []
        points = self.points(candidates)
        # Of equally likely ancestors the most specific, which is the farthest from the origin, comes first.
        by_depth = points.sum(1).argsort(descending=True)
        energies, order = self.model.energies(self.points([term]), points[by_depth])[0].sort(stable=True)
        scores = self.model.logits_of(energies[:count]).softmax(1)[:, 1]
        columns = zip(by_depth[order].tolist(), scores.tolist(), energies.tolist(), strict=False)
        return [{"term": candidates[row], "score": score, "energy": energy} for row, score, energy in columns]


def unknown_term(term: str, terms: list[str]) -> InputError:
    near = [known for known in terms if known.casefold().startswith(term.casefold())]
    near = sorted(near, key=len)[:3] or difflib.get_close_matches(term, terms)
    hint = f" Did you mean {quoted(near)}?" if near else ""
    return InputError(
        f"The term {term!r} is not in the training edges.{hint} Only a model with term_encoder=text places new terms."
    )


class RetrievalPredictor(OrderPredictor):
    @torch.no_grad()
    def energies(self, features: Tensor, captions: list[str]) -> Tensor:
        """[images, captions]; lower is a better match."""
        images = self.model.embed_images(features.to(self.model.device))
        return self.model.energies(images, self.points(captions)).cpu()
