"""What transformers asks of every model of the zoo, be it a classifier or not."""

import logging
from typing import Any, ClassVar

import torch
from torch import nn

from .configuration import EncoderConfig
from .encoders import TokenTable
from .older_transformers import IS_RECENT, Model

logger = logging.getLogger(__name__)


class ZooModel(Model):
    """A model that saves with its own code, so that it also loads where hf_labelemb is not installed."""

    config: EncoderConfig
    auto_classes: ClassVar[tuple[str, ...]] = ("AutoModel",)
    accepts_loss_kwargs = False  # the loss is a mean, which Trainer must divide under gradient accumulation
    supports_gradient_checkpointing = True
    _supports_sdpa = True
    encoder: Any

    def __init__(self, config: EncoderConfig) -> None:
        super().__init__(config)
        location = f"{type(self).__module__.rpartition('.')[2]}.{type(self).__name__}"
        config.auto_map = getattr(config, "auto_map", {}) | dict.fromkeys(self.auto_classes, location)

    @classmethod
    def from_pretrained(cls, *arguments: Any, **options: Any) -> Any:
        """As in transformers, except that no kernel is fetched from the Hub unless `use_kernels=True` asks for it."""
        return super().from_pretrained(*arguments, **({"use_kernels": False} if IS_RECENT else {}) | options)

    @property
    def _fine_tunes(self) -> bool:
        return self.config.encoder_type == "transformer"

    def get_input_embeddings(self) -> nn.Embedding:
        """Returns the table that holds a vector for each token."""
        return self.encoder.backbone.get_input_embeddings() if self._fine_tunes else self.encoder.words

    def set_input_embeddings(self, value: nn.Embedding) -> None:
        """Use the vectors of `value`, an `nn.Embedding` that is as wide as the present one."""
        if self._fine_tunes:
            return self.encoder.backbone.set_input_embeddings(value)
        self.resize_token_embeddings(len(value.weight)).weight = value.weight
        return None

    def resize_token_embeddings(
        self, new_num_tokens: int | None = None, pad_to_multiple_of: int | None = None, mean_resizing: bool = True
    ) -> nn.Embedding:
        """Make room for tokens that were added to the tokenizer. Texts without them keep their scores.

        Args:
            new_num_tokens: the new number of rows, usually `len(tokenizer)`.
            pad_to_multiple_of: round that number up to a multiple of this.
            mean_resizing: as in transformers. In a word table, a new row always starts as the mean row.

        Returns:
            The input embeddings.
        """
        config, multiple = self.config, pad_to_multiple_of or 1
        if new_num_tokens is None and pad_to_multiple_of is None:
            return self.get_input_embeddings()
        count = -(-(new_num_tokens or config.vocab_size) // multiple) * multiple
        if self._fine_tunes:
            self.encoder.backbone.resize_token_embeddings(count, mean_resizing=mean_resizing)
            config.backbone_config.vocab_size = count
        else:
            config.text_start_id = config.text_start_id or config.vocab_size
            for name in {"words", "context_units"} & dict(self.encoder.named_children()).keys():
                getattr(self.encoder, name).resize(count)
        config.vocab_size = count
        return self.get_input_embeddings()

    def _set_gradient_checkpointing(self, enable: bool = True, *arguments: Any, **options: Any) -> None:
        if self._fine_tunes:
            super()._set_gradient_checkpointing(enable, *arguments, **options)
        elif enable:
            logger.warning("Gradient checkpointing saves memory only in a transformers encoder, and this is not one.")

    @torch.no_grad()
    def _init_weights(self, module: nn.Module) -> None:
        if isinstance(module, TokenTable):
            nn.init.normal_(module.weight, std=module.initial_std)
        elif reset := getattr(module, "reset_parameters", None):
            reset()
