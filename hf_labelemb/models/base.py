"""What all classifiers share: the forward signature, windows, task selection, the main loss and calibration."""

from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers.utils import ModelOutput

from .configuration import HEAD_FIELDS, LabelEmbeddingConfig
from .decisions import BatchPredictions, Readings, decide, probabilities_of
from .encoders import Encoder, build_encoder
from .equations import is_unreadable
from .errors import InputError
from .features import token_features
from .heads import on_encoder, with_new_head
from .packed import Packed
from .windows import Windows, bare, fits_one_window, places_to_read, windows_of
from .zoo_model import ZooModel

NOT_LABELLED = -100
_UNSUPPORTED_INPUTS = ("inputs_embeds", "position_ids", "head_mask")
# Tokens x labels in one batch, by `scores_each_token`. Bounds memory, and keeps the work in the processor's cache.
_BATCH_CELLS = {True: 2**21, False: 2**26}


@dataclass
class ClassifierOutput(ModelOutput):
    """What a classifier's `forward` returns.

    Attributes:
        loss: given `labels`, the main loss plus the auxiliary ones.
        logits: [B, K], calibrated unless the model is training.
        hidden_states: on request, [B, L, d] for each layer of the encoder.
        attentions: on request, the weight of each token, [B, L].
        losses: the auxiliary terms within `loss`, by name.
    """

    loss: Tensor | None = None
    logits: Tensor | None = None
    hidden_states: tuple[Tensor, ...] | None = None
    attentions: Tensor | None = None
    losses: dict[str, Tensor] | None = None


@dataclass
class FeaturesOutput(ModelOutput):
    """What a model from `AutoModel` returns without `labels`: token states first, then as `ClassifierOutput`.

    Attributes:
        last_hidden_state: the encoder's state for each token, [B, L, d].
        pooler_output: each text's embedding, [B, width].
    """

    last_hidden_state: Tensor | None = None
    pooler_output: Tensor | None = None
    logits: Tensor | None = None
    hidden_states: tuple[Tensor, ...] | None = None
    attentions: Tensor | None = None


@dataclass(frozen=True)
class Scores:
    """A scorer's result for B texts and the K labels of one task."""

    logits: Tensor  # [B, K]
    embeddings: Tensor  # [B, width]
    attention: Tensor | None = None  # [T]
    label_states: Tensor | None = None  # [B, K, d], in training only

    def take(self, rows: Tensor) -> "Scores":
        states = None if self.label_states is None else self.label_states[rows]
        return Scores(self.logits.index_select(0, rows), self.embeddings.index_select(0, rows), label_states=states)

    @classmethod
    def join(cls, parts: list["Scores"]) -> "Scores":
        states = [part.label_states for part in parts if part.label_states is not None]
        logits, embeddings = torch.cat([part.logits for part in parts]), torch.cat([part.embeddings for part in parts])
        return cls(logits, embeddings, label_states=torch.cat(states) if states else None)


class LabelEmbeddingModel(ZooModel):
    """encoder -> token states -> scorer -> logits. An architecture supplies `score`, and may add `extra_losses`.

    Each of the model's own tensors whose name starts with `label_` has one row per label of `config.label_set`.
    """

    config: LabelEmbeddingConfig
    auto_classes: ClassVar[tuple[str, ...]] = ("AutoModelForSequenceClassification",)
    label_vectors: nn.Parameter
    label_centroids: Tensor
    label_counts: Tensor
    label_loss_weights: Tensor

    def __init__(self, config: LabelEmbeddingConfig, encoder: Encoder | None = None) -> None:
        stem = f"{type(config).__module__.rpartition('.')[2]}.{type(config).__name__.removesuffix('Config')}"
        config.auto_map = getattr(config, "auto_map", {}) | {
            "AutoModel": f"{stem}Model",
            "AutoModelForSequenceClassification": f"{stem}ForSequenceClassification",
        }
        super().__init__(config)
        self.encoder = build_encoder(config) if encoder is None else encoder
        self.revision = 0  # rises when the weights may change in a way that their version counters miss
        count = len(config.label_set.keys)
        width = self.build(count)
        self.label_vectors = nn.Parameter(torch.empty(count, width))
        self.label_bias = nn.Parameter(torch.empty(count))
        self.register_buffer("label_centroids", torch.empty(count, width))  # the mean direction of its texts
        self.register_buffer("label_counts", torch.empty(count))  # its training rows
        self.register_buffer("label_loss_weights", torch.empty(count))
        self.post_init()

    @classmethod
    def from_encoder(cls, encoder: str | Path, prompt: str | None = None, **options: Any) -> Self:
        """Put a new head on a pretrained encoder. Each label starts from its name.

        Use the encoder's own tokenizer with the model, and train it with any `Trainer`.

        Args:
            encoder: the folder or Hub id of a transformers, sentence-transformers or model2vec model.
            prompt: a text to put before every text, such as `query: `. By default the encoder's own, if it names one.
            **options: `id2label` or `num_labels`; any other fields of the config, such as `problem_type`; and
                `revision`, `token`, `cache_dir`, `local_files_only` or `force_download`.

        Returns:
            The model, in evaluation mode.

        Raises:
            InputError: if the encoder cannot be loaded or lacks weights, or an option is unknown.

        Example:
            >>> name = "sentence-transformers/all-MiniLM-L6-v2"
            >>> model = MtleForSequenceClassification.from_encoder(name, id2label={0: "billing", 1: "outage"})
            >>> model(**AutoTokenizer.from_pretrained(name)("The site is down.", return_tensors="pt")).logits.argmax()
            tensor(1)
        """
        return on_encoder(cls, encoder, prompt, options)

    @classmethod
    def from_pretrained(cls, pretrained_model_name_or_path: Any, *arguments: Any, **options: Any) -> Any:
        """Load a saved model, as in transformers.

        Args:
            pretrained_model_name_or_path: a folder or a Hub id.
            *arguments: as in transformers.
            **options: as in transformers. With a new `id2label`, `num_labels` or `problem_type`, the default task
                gets a new head: labels that the model has keep their weights, and others start from their names.

        Returns:
            The model, and with `output_loading_info` also the report.
        """
        source, given = pretrained_model_name_or_path, options.get("config")
        head = {key: options.pop(key) for key in HEAD_FIELDS if key in options}
        given = given if isinstance(given, LabelEmbeddingConfig) else None
        options |= {"config": given.as_saved()} if given else {}
        result = super().from_pretrained(source, *arguments, **options)
        model, *report = result if isinstance(result, tuple) else (result,)
        if (wanted := (given or model.config).label_set_with(**head)) != model.config.label_set:
            model = with_new_head(model, wanted, source, options)
        return (model, *report) if report else model

    @torch.no_grad()
    def _init_weights(self, module: nn.Module) -> None:
        if module is not self:
            return super()._init_weights(module)
        for name, tensor in [*self.named_parameters(recurse=False), *self.named_buffers(recurse=False)]:
            if isinstance(tensor, nn.Parameter) and tensor.ndim == 2:
                nn.init.normal_(tensor, std=tensor.shape[1] ** -0.5)
            else:
                nn.init.constant_(tensor, 1.0 if name == "label_loss_weights" else 0.0)
        return None

    def build(self, label_count: int) -> int:
        """Create the scorer's layers, and return the width of a text embedding."""
        raise NotImplementedError

    def score(self, tokens: Packed, task_id: int) -> Scores:
        """Score texts that each fit one window."""
        raise NotImplementedError

    def extra_losses(self, scores: Scores, targets: Tensor, task_id: int, weights: Tensor) -> dict[str, Tensor]:
        """Terms to add to the main loss, by name, each with its factor. `weights` [B] says how much a row counts."""
        return {}

    def read_names(self, names: Packed, rows: Tensor) -> Tensor:
        """Take in the words of the labels at `rows`, and return the vectors that they suggest, [len(rows), width]."""
        return self.encoder.sentences(self.encoder(names))

    @property
    def matches_by_cosine(self) -> bool:
        """Whether `label_vectors` lie among the text embeddings, so that a mean of texts can serve as one."""
        return True

    @property
    def encodes_labels(self) -> bool:
        """Whether `read_names` alone gives a working label, through a trained label encoder."""
        return False

    @property
    def scores_each_token(self) -> bool:
        """Whether `score` holds about a number for each token and label, and so needs smaller batches."""
        return True

    @property
    def is_foldable(self) -> bool:
        """Whether `score` compares a weighted mean of static vectors with each label, as the compiled runtime can."""
        return False

    @property
    def pads(self) -> bool:
        return self.encoder.pads

    def scaled_label_vectors(self, task_id: int) -> Tensor:
        rows = self.config.label_set.rows(task_id)
        return F.normalize(self.label_vectors[rows], dim=1) * self.config.scale(task_id)

    def cosine_logits(self, embeddings: Tensor, task_id: int) -> Tensor:
        device, bias = embeddings.device.type, self.label_bias[self.config.label_set.rows(task_id)]
        # The scale would magnify bf16 rounding.
        with torch.autocast(device, enabled=False) if torch.is_autocast_enabled(device) else nullcontext():
            vectors = self.scaled_label_vectors(task_id)
            return F.linear(F.normalize(embeddings.to(vectors.dtype), dim=1), vectors, bias)

    def fold(self, words: Tensor, task_id: int) -> dict[str, Tensor]:
        """If the model `is_foldable`: the fields of the runtime's `Tables` that are its scorer's own.

        Args:
            words: the static encoder's vector for each token id.
            task_id: the task that the tables answer.
        """
        start = words.new_tensor([self.encoder.text_start_id], dtype=torch.float32)
        return {"labels": self.scaled_label_vectors(task_id), "text_start": start}

    def __setattr__(self, name: str, value: Any) -> None:
        if isinstance(value, Tensor | nn.Module):
            self.revision = getattr(self, "revision", 0) + 1
        super().__setattr__(name, value)

    def _apply(self, *arguments: Any, **options: Any) -> Any:  # behind `to`, `half` and the like
        self.revision += 1
        return super()._apply(*arguments, **options)

    def score_texts(self, tokens: Packed, task_id: int, calibrated: bool = True) -> Scores:
        """Score any number of texts of any length. A label gets its best score over a text's windows."""
        self.revision += torch.is_grad_enabled()  # a fused optimizer changes weights without counting versions
        tokens = bare(tokens, self.config)
        if not torch.jit.is_tracing() and fits_one_window(tokens, self.config):
            scores = self.score_in_batches(tokens, task_id)
        else:
            windows = windows_of(tokens, self.config)
            scores = _best_of_windows(self.score_windows(windows, task_id), windows.texts, tokens.count)
        if self.training or not calibrated:
            return scores
        task = self.config.label_set.tasks[task_id]
        return Scores(self.config.decision(task_id).calibrated(scores.logits, task), scores.embeddings)

    def score_windows(self, windows: Windows, task_id: int) -> Scores:
        """Uncalibrated. What an email quotes wins only where it fits a label much better than the new message does."""
        scores = self.score_in_batches(windows.tokens, task_id)
        penalty = self.config.quote_cost(task_id) * windows.quoted[:, None].float()
        return replace(scores, logits=scores.logits - penalty)

    def products_per_token(self, task_id: int) -> int:
        """About how many multiplications a token takes in large matrix products; 0 if other work outweighs them."""
        layers = self.encoder.modules() if self.config.encoder_type == "transformer" else ()
        return sum(layer.weight.numel() for layer in layers if isinstance(layer, nn.Linear))

    def batch_tokens(self, task_id: int) -> int:
        """The size of batch that `score` reads fastest."""
        label_count = len(self.label_counts[self.config.label_set.rows(task_id)])  # training may use a shortlist
        return min(self.encoder.batch_tokens, _BATCH_CELLS[self.scores_each_token] // label_count)

    def score_in_batches(self, tokens: Packed, task_id: int) -> Scores:
        """As `score`, for any number of windows."""
        budget = self.batch_tokens(task_id)
        if (tokens.mask.numel() if self.pads and len(tokens) < budget else tokens.ids.shape[0] + len(tokens)) <= budget:
            return self.score(tokens, task_id)
        if not self.pads:
            return Scores.join([self.score(batch, task_id) for batch in tokens.split(budget)])
        order = tokens.lengths.argsort(stable=True)
        parts = [self.score(batch, task_id) for batch in tokens.take(order).split(budget)]
        return Scores.join(parts).take(order.argsort())

    def unreadable(self, tokens: Packed) -> Tensor:
        """Which texts are empty, or consist mostly of tokens outside the vocabulary, [B]."""
        unknown = -1 if self.config.unk_token_id is None else self.config.unk_token_id
        segment_ids = torch.searchsorted(tokens.ends, (tokens.ids == unknown).nonzero()[:, 0], right=True)
        return is_unreadable(torch.bincount(segment_ids, minlength=tokens.count), tokens.lengths)

    def readings(self, tokens: Packed, task_id: int, scores: Scores) -> Readings:
        """What decisions need to know of texts that have these `scores`."""
        tokens = bare(tokens, self.config)
        anchors = F.normalize(self.anchors(task_id).float()).index_select(0, scores.logits.argmax(1))
        likeness = torch.linalg.vecdot(F.normalize(scores.embeddings.float()), anchors)
        windows = torch.ones_like(tokens.lengths)
        if torch.jit.is_tracing() or not fits_one_window(tokens, self.config):
            cut = windows_of(tokens, self.config)
            windows = torch.zeros_like(windows).index_add(0, cut.texts, (~cut.quoted).long())
        return Readings(scores.logits, likeness, windows, self.unreadable(tokens))

    def decide(self, tokens: Packed, task_id: int, scores: Scores | None = None) -> BatchPredictions:
        """Apply the task's thresholds and abstention to texts, reading them unless their `scores` are given."""
        readings = self.readings(tokens, task_id, scores or self.score_texts(tokens, task_id))
        return decide(self.config.label_set.tasks[task_id], self.config.decision(task_id), readings)

    def anchors(self, task_id: int) -> Tensor:
        """Where each of the task's labels lies among the text embeddings, [K, width]."""
        vectors = self.label_vectors.detach() if self.matches_by_cosine else self.label_centroids
        return vectors[self.config.label_set.rows(task_id)]

    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None = None,
        token_type_ids: Tensor | None = None,
        task_ids: Tensor | None = None,
        labels: Tensor | None = None,
        lengths: Tensor | None = None,
        output_attentions: bool | None = None,
        sample_weight: Tensor | None = None,
        output_hidden_states: bool | None = None,
        return_dict: bool | None = None,
        **kwargs: Any,
    ) -> Any:
        """Classify a batch of one task.

        Args:
            input_ids: [B, L] with `attention_mask`, or with `lengths` [B] all texts end to end, [T].
            token_type_ids: ignored; a pair of texts is read as one text.
            task_ids: [B], all alike, indexing `config.label_set.tasks`. Defaults to `config.default_task`.
            labels: [B] label positions, for tags [B, K] of 0 and 1, or [B, K] probabilities. A row of -100 stays out
                of the loss.
            output_attentions: also return the weight of each token, if the architecture has one.
            sample_weight: [B], how much each row counts in the loss.
            output_hidden_states: also return the states of each layer of the encoder, from a pass of their own.
            return_dict: with False, return a tuple.

        Returns:
            A `ClassifierOutput`; from an `AutoModel` without `labels`, a `FeaturesOutput`.
        """
        if unsupported := [name for name in _UNSUPPORTED_INPUTS if kwargs.get(name) is not None]:
            raise InputError(f"These models cut texts into windows themselves, so they take no {unsupported[0]}.")
        tokens = Packed.from_padded(input_ids, attention_mask) if lengths is None else Packed(input_ids, lengths)
        task_id = self.config.task_id() if task_ids is None else _only_task(task_ids)
        scores = self.score_texts(tokens, task_id)
        found: dict[str, Any] = {"logits": scores.logits}

        def padded(values: Tensor) -> Tensor:
            return _padded_like(values, input_ids, attention_mask) if lengths is None else tokens.pad(values)

        if self.config.output_hidden_states if output_hidden_states is None else output_hidden_states:
            found["hidden_states"] = tuple(map(padded, token_features(self.encoder, self.config, tokens)))
        wants_attentions = self.config.output_attentions if output_attentions is None else output_attentions
        if wants_attentions and (weights := self._token_weights(tokens, task_id)) is not None:
            found["attentions"] = padded(weights)
        if labels is not None:
            counts = torch.ones_like(tokens.lengths) if sample_weight is None else sample_weight
            losses = self.extra_losses(scores, labels, task_id, counts) if self.training else {}
            found["loss"] = sum(losses.values(), self.main_loss(scores.logits, labels, task_id, sample_weight))
            found["losses"] = losses or None
        output: ModelOutput = ClassifierOutput(**found)
        if "AutoModel" in self.auto_classes and labels is None:
            layers = found.get("hidden_states") or [padded(token_features(self.encoder, self.config, tokens)[-1])]
            output = FeaturesOutput(layers[-1], scores.embeddings, **found)
        return output.to_tuple() if return_dict is False else output

    def _token_weights(self, tokens: Packed, task_id: int) -> Tensor | None:
        own = places_to_read(tokens, self.config)
        windows = windows_of(tokens.only(own), self.config)
        weights = self.score(windows.tokens, task_id).attention
        return (
            None if weights is None else weights.new_zeros(tokens.ids.shape).index_put((own[windows.places],), weights)
        )

    def main_loss(self, logits: Tensor, targets: Tensor, task_id: int, sample_weight: Tensor | None = None) -> Tensor:
        """Cross-entropy, or for tags binary cross-entropy summed over them; the mean over rows."""
        task = self.config.label_set.tasks[task_id]
        weights = self.label_loss_weights[self.config.label_set.rows(task_id)].float()
        is_soft = targets.is_floating_point() and targets.ndim == 2
        expected = logits.shape if task.multi_label or is_soft else logits.shape[:1]
        if targets.shape != expected:
            kind = "multi-label: one 0 or 1 per tag" if task.multi_label else "single-label: one label position per row"
            raise InputError(f"labels has shape {list(targets.shape)}, not {list(expected)}. {task.name!r} is {kind}.")
        logits = logits.float()
        if self.training and self.config.adversarial_radius:
            logits = logits + self._adversarial_shift(logits, targets, task_id)
        if task.multi_label:
            known = weights * (targets.float() != NOT_LABELLED)
            losses = F.binary_cross_entropy_with_logits(logits, targets.float(), known, reduction="none").sum(1)
        else:
            # Weighing a label's rows multiplies its odds. Doing that here keeps it out of the model's own logits.
            logits, smoothing = logits + weights.log() * self.training, self.config.label_smoothing
            targets = targets.float() if is_soft else targets.long()
            losses = F.cross_entropy(logits, targets, weights, reduction="none", label_smoothing=smoothing)
        return (losses if sample_weight is None else losses * sample_weight).mean()

    @torch.no_grad()
    def _adversarial_shift(self, logits: Tensor, targets: Tensor, task_id: int) -> Tensor:
        """How cosine logits change when each text's direction moves `adversarial_radius` the worst way (FGM).

        It has no gradient. With one, noisy labels would be cheapest to fit by making all label vectors alike.
        """
        task, rows = self.config.label_set.tasks[task_id], self.config.label_set.rows(task_id)
        gold = (
            targets.float().clamp(min=0)
            if targets.ndim == 2
            else F.one_hot(targets.long().clamp(min=0), logits.shape[1])
        )
        vectors = F.normalize(self.label_vectors[rows].float())
        worst = F.normalize((probabilities_of(logits, task) - gold) @ vectors, eps=1e-20)
        return self.config.adversarial_radius * self.config.scale(task_id) * worst @ vectors.T


def _padded_like(values: Tensor, input_ids: Tensor, attention_mask: Tensor | None) -> Tensor:
    """Per-token values [T, ...] at the places of their tokens in `input_ids`, [B, L, ...]."""
    mask = (torch.ones_like(input_ids) if attention_mask is None else attention_mask).bool()
    return values.new_zeros(*mask.shape, *values.shape[1:]).index_put((mask,), values)


def _only_task(task_ids: Tensor) -> int:
    distinct = task_ids.unique().tolist()
    if len(distinct) != 1:
        raise InputError(f"A batch holds one task, not tasks {distinct}. Draw batches with MultiTaskBatchSampler.")
    return distinct[0]


def _best_of_windows(windows: Scores, texts: Tensor, text_count: int) -> Scores:
    """Each label's highest logit, and the rest from the window that holds the highest of all."""
    logits = windows.logits.new_zeros(text_count, windows.logits.shape[1])
    logits = logits.scatter_reduce(
        0, texts[:, None].expand_as(windows.logits), windows.logits, "amax", include_self=False
    )
    holds_best = windows.logits.amax(1) == logits.amax(1)[texts]
    numbers = torch.arange(texts.shape[0], device=texts.device) * holds_best
    best = windows.take(numbers.new_zeros(text_count).scatter_reduce(0, texts, numbers, "amax"))
    return Scores(logits, best.embeddings, label_states=best.label_states)
