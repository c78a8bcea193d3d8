"""Interchangeable encoders. Each turns packed tokens into one state of `width` numbers per token."""

import copy
import inspect
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import MODEL_FOR_TEXT_ENCODING_MAPPING, AutoModel, AutoModelForTextEncoding, PreTrainedModel

from .configuration import EncoderConfig
from .equations import bigram_bucket
from .older_transformers import IS_RECENT
from .packed import Packed
from .sentence_layers import build_layers, pooled
from .states import Rows, TokenStates

_FEW_TOKENS = 128
_EAGER_ATTENTION_LENGTH = 256  # up to here, fused attention is slower on a CPU; beyond, its saving of memory counts


class TokenTable(nn.Embedding):
    """A large table of which a batch touches few rows. `LabelEmbeddingTrainer` updates only those."""

    def reset_parameters(self) -> None:
        """Nothing: the model's `post_init` fills the table, unless `start_from` has."""

    @property
    def initial_std(self) -> float:
        return self.embedding_dim**-0.5

    def start_from(self, vectors: Tensor) -> None:
        self.weight.data.copy_(vectors)
        self._is_hf_initialized = True  # or the model's `post_init` would overwrite them

    def resize(self, count: int) -> None:
        """Keep the first `count` rows. Further ones start as the mean row."""
        rows = self.weight.detach()
        rows = torch.cat([rows[:count], rows.mean(0).expand(max(0, count - len(rows)), -1)])
        self.weight, self.num_embeddings = nn.Parameter(rows, self.weight.requires_grad), count

    def distinct(self, ids: Tensor) -> Rows:
        """Look each distinct id up once."""
        if torch.jit.is_tracing() or ids.shape[0] < _FEW_TOKENS:
            return Rows.of(self(ids))
        if ids.shape[0] * 8 < self.num_embeddings:
            found = np.unique(ids.numpy(), return_inverse=True) if ids.is_cpu else ids.unique(return_inverse=True)
            present, index = map(torch.as_tensor, found)  # NumPy sorts three times as fast on a CPU
            return Rows(self(present), index)
        # For a large batch, marking the table's rows is several times quicker than sorting its tokens.
        places = ids.new_zeros(self.num_embeddings).index_fill_(0, ids, 1)
        present = places.nonzero()[:, 0]
        places[present] = torch.arange(present.shape[0], device=ids.device)
        return Rows(self(present), places.index_select(0, ids))


class SpelledTable(TokenTable):
    """A table whose tokens also share vectors for the parts of their spelling, so that rare ones learn from kin."""

    parts_of: Tensor

    def __init__(self, count: int, size: int, buckets: int, parts: int) -> None:
        super().__init__(count, size)
        self.parts = TokenTable(buckets + 1, size)
        self.register_buffer("parts_of", torch.zeros(count, parts, dtype=torch.int32))  # 0 is no part

    def resize(self, count: int) -> None:
        self.parts_of = F.pad(self.parts_of, (0, 0, 0, count - self.num_embeddings))
        super().resize(count)

    def forward(self, input: Tensor) -> Tensor:
        parts = self.parts_of.index_select(0, input).long()
        has_part = parts > 0
        counts, present = has_part.sum(1), parts[has_part]
        rows = self.parts.distinct(present) if self.training else Rows(self.parts.weight, present)
        weights = counts.clamp(min=1).to(rows.table.dtype).rsqrt()[:, None].expand_as(parts)[has_part]
        return super().forward(input) + rows.bags(counts.cumsum(0) - counts, weights)


class Recurrent(nn.Module):
    """A GRU, or a BiLSTM whose backward half starts at each text's true end. [T, d] -> [T, width]."""

    def __init__(self, kind: str, input_size: int, size: int) -> None:
        super().__init__()
        self.onward = (nn.GRU if kind == "gru" else nn.LSTM)(input_size, size, batch_first=True)
        # Two one-way layers on padded rows run several times faster on a CPU than one on a PackedSequence.
        self.backward = nn.LSTM(input_size, size, batch_first=True) if kind == "bilstm" else None
        self.width = size if self.backward is None else 2 * size

    def forward(self, vectors: Tensor, tokens: Packed) -> Tensor:
        states = tokens.unpad(self.onward(tokens.pad(vectors))[0])
        if self.backward is None:
            return states
        mirror = tokens.ends[tokens.segment_ids] - 1 - tokens.positions
        return torch.cat([states, tokens.unpad(self.backward(tokens.pad(vectors[mirror]))[0])[mirror]], dim=1)

    def final(self, states: Tensor, tokens: Packed) -> Tensor:
        """The state in which each direction ends, [B, width]; zeros for an empty text."""
        size = self.onward.hidden_size
        is_last = tokens.positions == tokens.lengths[tokens.segment_ids] - 1
        ends = [states[:, :size] * is_last[:, None], states[:, size:] * (tokens.positions == 0)[:, None]]
        return tokens.sum(torch.cat(ends, dim=1))


class Encoder(nn.Module):
    """Called with packed texts that each fit one window, it returns their `TokenStates`."""

    width: int
    pads = True  # whether texts of unlike length waste work in one batch
    batch_tokens = 8192  # the size of batch that it reads fastest

    @property
    def sentence_width(self) -> int:
        return self.width

    def sentences(self, states: TokenStates) -> Tensor:
        """The encoder's own vector for each text, [B, sentence_width]."""
        return states.mean()

    def layers(self, tokens: Packed) -> tuple[TokenStates, list[Tensor]]:
        """The token states, and those of each layer on the way to them, [T, d]."""
        states = self(tokens)
        return states, [states.dense()]


class StaticEncoder(Encoder):
    """A vector per token, and optionally a narrow one per hashed pair of adjacent tokens."""

    pads = False
    batch_tokens = 2**17

    def __init__(self, config: EncoderConfig) -> None:
        super().__init__()
        shape = (config.vocab_size, config.embedding_size)
        spelling = (config.spelling_buckets, config.spelling_parts)
        self.words = SpelledTable(*shape, *spelling) if config.spelling_buckets else TokenTable(*shape)
        self.bigrams = TokenTable(config.bigram_buckets, config.bigram_size) if config.bigram_size else None
        self.bigram_classes, self.token_dropout = config.bigram_classes, config.token_dropout
        self.text_start_id = config.text_start_id or config.vocab_size
        self.width = config.embedding_size + config.bigram_size

    def forward(self, tokens: Packed) -> TokenStates:
        kept = None
        if self.training and self.token_dropout:
            kept = (torch.rand(tokens.ids.shape, device=tokens.ids.device) >= self.token_dropout).float()
        return TokenStates(tokens, self.words.distinct(tokens.ids), self._bigram_rows(tokens), kept)

    def _bigram_rows(self, tokens: Packed) -> Rows | None:
        if self.bigrams is None:
            return None
        previous = F.pad(tokens.ids, (1, 0)).index_fill_(0, tokens.starts, self.text_start_id)[:-1]
        buckets = bigram_bucket(previous, tokens.ids, self.bigrams.num_embeddings, self.bigram_classes)
        return (
            self.bigrams.distinct(buckets) if torch.is_grad_enabled() else Rows(self.bigrams.weight.detach(), buckets)
        )


class XavierTable(TokenTable):
    """A table that starts with short vectors. With longer ones, a region encoder learns its training rows by heart."""

    @property
    def initial_std(self) -> float:
        return (2 / (self.num_embeddings + self.embedding_dim)) ** 0.5


class RegionEncoder(Encoder):
    """Region embedding (Qiao et al. 2018): h_i = max_t U[w_i, t] ⊙ E[w_{i+t}], with zeros beyond the text."""

    pads = False

    def __init__(self, config: EncoderConfig) -> None:
        super().__init__()
        self.width, self.radius = config.embedding_size, config.region_radius
        self.words = XavierTable(config.vocab_size, self.width)
        self.context_units = XavierTable(config.vocab_size, (2 * self.radius + 1) * self.width)

    def forward(self, tokens: Packed) -> TokenStates:
        words, units = self.words.distinct(tokens.ids), self.context_units.distinct(tokens.ids)
        regions = tokens.neighbours(words.index, self.radius, fill=words.table.shape[0])
        around = F.pad(words.table, (0, 0, 0, 1)).index_select(0, regions.flatten())
        around = around.view(*regions.shape, self.width)
        projected = units.table.index_select(0, units.index).view_as(around) * around
        return TokenStates(tokens, Rows.of(projected.amax(1)))


class RecurrentEncoder(StaticEncoder):
    """A GRU or BiLSTM over the static encoder."""

    pads = True
    batch_tokens = 8192

    def __init__(self, config: EncoderConfig) -> None:
        super().__init__(config)
        self.recurrent = Recurrent(config.encoder_type, self.width, config.recurrent_size)
        self.input_width, self.width = self.width, self.recurrent.width

    def vectors(self, tokens: Packed) -> Tensor:
        """The static vectors that the recurrent layer reads, [T, input_width]."""
        return super().forward(tokens).dense()

    def forward(self, tokens: Packed) -> TokenStates:
        return TokenStates(tokens, Rows.of(self.recurrent(self.vectors(tokens), tokens)))


class _EagerOnCpu:
    """A hook that gives a backbone eager attention on a CPU, and its own `usual` kind on any other device."""

    def __init__(self, usual: str) -> None:
        self.usual, self.chosen = usual, usual

    def __call__(self, backbone: PreTrainedModel, _inputs: object) -> None:
        wanted = "eager" if backbone.device.type == "cpu" else self.usual
        if wanted != self.chosen:
            backbone.set_attn_implementation(wanted)
            self.chosen = wanted


def backbone_class(config: Any) -> Any:
    """The Auto class that reads texts with a model of this config. Of a T5, that is the encoder alone."""
    return AutoModelForTextEncoding if type(config) in MODEL_FOR_TEXT_ENCODING_MAPPING else AutoModel


class TransformerEncoder(Encoder):
    """Any transformers encoder. It adds the markers (such as [CLS] and [SEP]) itself, so each window has its own."""

    batch_tokens = 2048
    centre: Tensor | None  # what is taken off every text's vector; see centring.py

    def __init__(self, config: EncoderConfig, backbone: PreTrainedModel | None = None) -> None:
        super().__init__()
        asked = config.backbone_config._attn_implementation
        if backbone is None:
            backbone = backbone_class(config.backbone_config).from_config(copy.deepcopy(config.backbone_config))
            if config.sentence_layers:  # in the backbone, so that they train and freeze with it
                backbone.sentence_layers = build_layers(config.sentence_layers)
        self.backbone = backbone
        # A model looks for the tied weights of its children, and this is the child.
        self.all_tied_weights_keys = {
            f"backbone.{key}": f"backbone.{value}"
            for key, value in getattr(backbone, "all_tied_weights_keys", {}).items()
        }
        if asked and IS_RECENT:  # a given backbone has a config of its own
            self.backbone.set_attn_implementation(asked)
        elif IS_RECENT and config.longest_input <= _EAGER_ATTENTION_LENGTH:
            self.backbone.register_forward_pre_hook(_EagerOnCpu(self.backbone.config._attn_implementation))
        if "add_pooling_layer" in inspect.signature(type(self.backbone)).parameters:
            self.backbone.pooler = None  # never read, so it would never get a gradient
        self.width = config.backbone_config.hidden_size
        self.opening, self.closing = config.opening_ids, config.closing_ids
        self.pooling, self.pools_plainly = config.sentence_pooling, config.pools_plainly
        self.unpooled = 0 if config.pools_prompt or not config.prompt_length else len(self.opening)
        self._widths = [self.width * len(self.pooling), *(one["outputs"] for one in config.sentence_layers if one)]
        self.register_buffer("centre", torch.zeros(self.sentence_width) if config.is_centred else None)

    @property
    def sentence_width(self) -> int:
        return self._widths[-1]

    def sentences(self, states: TokenStates) -> Tensor:
        if self.pools_plainly:
            return states.mean()
        vectors = torch.cat([pooled(states.dense(), states.tokens, mode, self.unpooled) for mode in self.pooling], 1)
        vectors = getattr(self.backbone, "sentence_layers", nn.Identity())(vectors).float()
        return vectors if self.centre is None else vectors - self.centre

    def marked(self, tokens: Packed) -> tuple[Packed, Tensor]:
        """The texts between their markers, and a mask [T] of the tokens that were there before."""
        added = len(self.opening) + len(self.closing)
        marked = Packed(tokens.ids.new_zeros(tokens.ids.shape[0] + added * tokens.count), tokens.lengths + added)
        places = marked.starts[tokens.segment_ids] + len(self.opening) + tokens.positions
        marked.ids[places] = tokens.ids
        for offset, marker in enumerate(self.opening):
            marked.ids[marked.starts + offset] = marker
        for offset, marker in enumerate(reversed(self.closing), start=1):
            marked.ids[marked.ends - offset] = marker
        return marked, torch.zeros_like(marked.ids, dtype=torch.bool).index_fill_(0, places, True)

    def forward(self, tokens: Packed) -> TokenStates:
        return self._read(tokens)[0]

    def layers(self, tokens: Packed) -> tuple[TokenStates, list[Tensor]]:
        states, output = self._read(tokens, output_hidden_states=True)
        return states, [*map(states.tokens.unpad, output.hidden_states[:-1]), states.dense()]

    def _read(self, tokens: Packed, **options: Any) -> tuple[TokenStates, Any]:
        marked, in_text = self.marked(tokens)
        output = self.backbone(input_ids=marked.pad(marked.ids), attention_mask=marked.mask.long(), **options)
        states = marked.unpad(output.last_hidden_state).float()
        if self.centre is not None and self.pools_plainly:  # here, so that a scorer's own pooling is centred too
            states = states - self.centre
        return TokenStates(marked, Rows.of(states), in_text=in_text), output


_ENCODERS: dict[str, type[Encoder]] = {
    "static": StaticEncoder,
    "region": RegionEncoder,
    "gru": RecurrentEncoder,
    "bilstm": RecurrentEncoder,
    "transformer": TransformerEncoder,
}


def build_encoder(config: EncoderConfig) -> Encoder:
    return _ENCODERS[config.encoder_type](config)
