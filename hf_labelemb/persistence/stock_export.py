"""A classifier's stock twin: a plain BERT repository with no code. docs/stock.md describes it."""

import logging
import random
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnx
import onnxruntime
import torch
from torch import Tensor, nn

from hf_labelemb.cards.card import stock_card
from hf_labelemb.cards.details import NO_LINKS, Links, details_of
from hf_labelemb.cards.left_behind import left_behind
from hf_labelemb.models.base import LabelEmbeddingModel
from hf_labelemb.models.decisions import probabilities_of
from hf_labelemb.models.errors import InputError, quoted
from hf_labelemb.models.packed import Packed
from hf_labelemb.models.windows import fits_one_window
from hf_labelemb.models.zoo_model import ZooModel
from hf_labelemb.persistence.atomic import is_vacant, locked, output_file, output_folder
from hf_labelemb.persistence.loading import quiet_transformers
from hf_labelemb.persistence.ownership import MODEL_FILES, TWIN_MARK, holds_twin
from hf_labelemb.persistence.saving import save_tokenizer, warn_of_learned_vocabulary
from hf_labelemb.persistence.stock_bert import obstacle, stock_bert
from hf_labelemb.persistence.stock_tokenizer import stock_tokenizer
from hf_labelemb.runtime.tracing import copy_to_trace, traced

logger = logging.getLogger(__name__)

GRAPH_FILE = "onnx/model.onnx"
TOLERANCE = 0.005  # between a probability of the twin and that of its model
_INPUTS = {name: {0: "batch_size", 1: "sequence_length"} for name in ("input_ids", "attention_mask", "token_type_ids")}
_ODD_TEXTS = ("", "a", "Thanks😡 it’s “DONE”!", "Größe 12,5 € 好的 https://example.com/a?b=1")
_MADE_UP_LENGTHS = (2, 3, 5, 8, 13, 21, 34, 55) * 3
_PROBED_LABELS, _BATCH_TEXTS = 24, 8


class _Logits(nn.Module):
    def __init__(self, bert: Any) -> None:
        super().__init__()
        self.bert = bert

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.bert(**dict(zip(_INPUTS, inputs, strict=True))).logits


def _graph(bert: Any) -> onnx.ModelProto:
    bert.set_attn_implementation("eager")
    mask = torch.ones(3, 5, dtype=torch.long).tril(2)  # with padding, so that the mask cannot be left out
    return traced(_Logits(bert), (mask, mask, 0 * mask), _INPUTS, {"logits": {0: "batch_size"}})


def _probes(model: LabelEmbeddingModel, tokenizer: Any, task_id: int) -> list[str]:
    """Texts of one window each. Mixed label names and random words give middling scores, where errors show most."""
    config, chance = model.config, random.Random(0)
    names = [label.meaning for label in config.label_set.tasks[task_id].labels]
    mixed = [" ".join(chance.choices(names, k=1 + count % 3)) for count in range(_PROBED_LABELS)]
    words = range(len(tokenizer) - len(config.quote_ids))
    made_up = [" ".join(tokenizer.convert_ids_to_tokens(chance.choices(words, k=k))) for k in _MADE_UP_LENGTHS]
    added = [token for token, number in tokenizer.get_added_vocab().items() if number not in config.quote_ids]
    texts = sorted(
        {*_ODD_TEXTS, *added[-_PROBED_LABELS:], *details_of(config).widget, *mixed, *made_up},
        key=lambda text: (len(text), text),
    )
    return [text for text in texts if fits_one_window(_tokens(tokenizer, [text]), config)]


def _tokens(tokenizer: Any, texts: list[str]) -> Packed:
    return Packed.from_rows(tokenizer(texts)["input_ids"])


@dataclass(frozen=True)
class Twin:
    """A stock BERT with its tokenizer and ONNX graph, checked against the `source` that it was made from."""

    source: LabelEmbeddingModel
    source_tokenizer: Any
    task_id: int
    bert: Any
    tokenizer: Any
    graph: bytes

    @classmethod
    @quiet_transformers()
    def of(cls, model: ZooModel, tokenizer: Any, task: str | None = None) -> "Twin":
        """Convert one task of a classifier, and say what is left behind.

        Args:
            model: the classifier.
            tokenizer: its tokenizer.
            task: by default the model's first.

        Returns:
            The twin.

        Raises:
            InputError: if a stock BERT cannot give the model's scores.
        """
        if not isinstance(model, LabelEmbeddingModel):
            raise InputError(f"Only a text classifier has a stock twin, and this is a {type(model).__name__}.")
        if reason := obstacle(model):
            raise InputError(reason)
        task_id, source = model.config.task_id(task), copy_to_trace(model)
        plain = stock_tokenizer(tokenizer, source.config)
        bert = stock_bert(source, task_id, plain)
        plain.model_max_length = bert.config.max_position_embeddings
        # Without the second, transformers.js looks for a quantized graph in a browser.
        bert.config.update({TWIN_MARK: source.config.model_type, "transformers.js_config": {"dtype": "fp32"}})
        twin = cls(source, tokenizer, task_id, bert, plain, _graph(bert).SerializeToString())
        texts = _probes(source, tokenizer, task_id)
        gap = twin.largest_gap(texts)
        if not gap <= TOLERANCE:
            raise InputError(
                f"As a stock BERT, this model's scores would be off by up to {gap:.3f}, and {TOLERANCE} is the limit. "
                "Train it again with no --encoder, or publish it with its code by leaving out --stock."
            )
        logger.info(f"On {len(texts)} test texts, the twin's scores are within {max(gap, 1e-5):.5f} of the model's.")
        logger.info("\n- ".join(["The twin leaves behind:", *left_behind(source.config, task_id)]))
        warn_of_learned_vocabulary(source.config)
        return twin

    @torch.no_grad()
    def largest_gap(self, texts: list[str]) -> float:
        """Between any probability of the source, and the same one from the BERT or from its graph."""
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 3
        session = onnxruntime.InferenceSession(self.graph, options, providers=["CPUExecutionProvider"])
        task, gaps = self.source.config.label_set.tasks[self.task_id], []
        for batch in (texts[first : first + _BATCH_TEXTS] for first in range(0, len(texts), _BATCH_TEXTS)):
            expected = self.source.score_texts(_tokens(self.source_tokenizer, batch), self.task_id).logits
            inputs = self.tokenizer(batch, padding=True, return_tensors="pt")
            of_graph = torch.from_numpy(session.run(None, {name: inputs[name].numpy() for name in _INPUTS})[0])
            found = probabilities_of(torch.stack([self.bert(**inputs).logits, of_graph]), task)
            gaps.append((found - probabilities_of(expected, task)).abs().max())
        return float(torch.stack(gaps).max())

    @quiet_transformers()
    def write(self, folder: Path, overwrite: bool = False, links: Links = NO_LINKS) -> None:
        """Write the repository.

        Args:
            folder: a new or empty folder, or an earlier twin.
            overwrite: whether the folder may hold other files, under other names than the twin's.
            links: the Hub ids for the card.
        """
        with locked(folder):
            if not (holds_twin(folder) and (folder / "model.safetensors").exists()):  # a Space has only the graph
                _check_folder(folder, overwrite)
            with output_folder(folder) as new:
                self.bert.save_pretrained(new)
                save_tokenizer(self.tokenizer, new)
                card = stock_card(self.source, self.source_tokenizer, self.task_id, self.bert, links)
                (new / "README.md").write_bytes(str(card).encode())
                (folder / GRAPH_FILE).unlink(missing_ok=True)  # so that a kill cannot leave an older twin's graph
            with output_file(folder / GRAPH_FILE, overwrite=True) as file:
                file.write(self.graph)


def _check_folder(folder: Path, overwrite: bool) -> None:
    if folder.is_file():
        raise InputError(f"{folder} is a file, but a twin is written as a folder.")
    if theirs := [name for name in (*MODEL_FILES, "README.md", GRAPH_FILE) if (folder / name).exists()]:
        raise InputError(f"The twin would overwrite {quoted(theirs)} in {folder}. Choose another folder.")
    if not (overwrite or is_vacant(folder)):
        raise InputError(f"{folder} holds other files. Choose a new or empty folder, or add --overwrite.")
