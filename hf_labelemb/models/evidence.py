"""The words behind an answer, found by leaving each one out. It needs only scores, so it suits every architecture."""

import html
import re
from dataclasses import dataclass
from itertools import compress, groupby
from typing import Any

import torch
from torch import Tensor

from .base import LabelEmbeddingModel
from .packed import Packed
from .windows import is_marker, windows_of

# Thai, Lao, Myanmar, Khmer, kana and Han are written without spaces; there, a token is the unit.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
_LETTER = rf"(?![{_UNSPACED}])[\w\u0300-\u036f\u0900-\u0963\u0966-\u0dff]"
_WORD = re.compile(rf"(?:{_LETTER})+(?:['’](?:{_LETTER})+)*")
_SENTENCE = re.compile(r"\S.*?(?:[.!?؟।]+(?=\s|$)|[。！？｡]+|$)", re.DOTALL)
_VARIANT_TOKENS = 2**20


@dataclass(frozen=True)
class Span:
    """`text[start:end]`, and how much the label's log-odds fall without it. Negative evidence speaks against."""

    start: int
    end: int
    weight: float


@dataclass(frozen=True)
class Explanation:
    text: str
    label: Any
    score: float
    spans: list[Span]  # words, in the order of the text
    sentences: list[Span]  # the same weights, added up by sentence

    def pieces(self) -> list[tuple[str, float]]:
        """The whole text in order, each piece with its weight scaled to -1..1."""
        scale = max((abs(span.weight) for span in self.spans), default=0) or 1
        pieces, done = [], 0
        for span in self.spans:
            pieces += [(self.text[done : span.start], 0.0), (self.text[span.start : span.end], span.weight / scale)]
            done = span.end
        return [piece for piece in [*pieces, (self.text[done:], 0.0)] if piece[0]]

    def _repr_html_(self) -> str:
        marked = "".join(
            f'<span style="background:rgba({"46,160,67" if weight > 0 else "218,54,51"},{abs(weight) * 0.6:.2f})">'
            f"{html.escape(piece)}</span>"
            for piece, weight in self.pieces()
        )
        heading = f"<b>{html.escape(str(self.label))}</b> ({self.score:.2f})"
        return f'<div>{heading}<p dir="auto" style="white-space:pre-wrap">{marked}</p></div>'


def _words(text: str, offsets: list[tuple[int, int]]) -> tuple[list[tuple[int, int]], list[int]]:
    """The span of each word, and the word that each token belongs to."""
    word_at = {place: match.span() for match in _WORD.finditer(text) for place in range(*match.span())}
    spans: list[tuple[int, int]] = []
    word_ids = []
    for start, end in offsets:
        start = end - len(text[start:end].lstrip())  # some tokenizers count the space before a word
        start, end = word_at.get(start, (start, end))[0], word_at.get(end - 1, (start, end))[1]
        if spans and start < spans[-1][1]:
            spans[-1] = (spans[-1][0], max(end, spans[-1][1]))
        else:
            spans.append((start, end))
        word_ids.append(len(spans) - 1)
    return spans, word_ids


def _log_odds(model: LabelEmbeddingModel, tokens: Packed, task_id: int, position: int) -> Tensor:
    logits = model.score_texts(tokens, task_id).logits.float()
    if model.config.label_set.tasks[task_id].multi_label:
        return logits[:, position]
    others = torch.arange(logits.shape[1], device=logits.device) != position
    return logits[:, position] - logits[:, others].logsumexp(1)


def _weigh_words(model: LabelEmbeddingModel, tokens: Packed, word_ids: Tensor, task_id: int, position: int) -> Tensor:
    """Only the window that gives the label its score is searched; words elsewhere weigh nothing."""
    windows = windows_of(tokens, model.config)
    best = int(model.score_windows(windows, task_id).logits[:, position].argmax())
    window, inside = windows.tokens.part(best, best + 1), word_ids[windows.places[windows.tokens.segment_ids == best]]
    whole = _log_odds(model, window, task_id, position)
    weights = torch.zeros(int(word_ids.max()) + 1, device=word_ids.device)
    for words in inside.unique().split(max(1, _VARIANT_TOKENS // len(inside))):
        variants = Packed.from_padded(window.ids.expand(len(words), -1), inside != words[:, None])
        weights[words] = whole - _log_odds(model, variants, task_id, position)
    return weights


def _by_sentence(text: str, spans: list[Span]) -> list[Span]:
    sentences = [match.span() for match in _SENTENCE.finditer(text)]
    sentence_at = {place: sentence for sentence in sentences for place in range(*sentence)}
    groups = groupby(spans, lambda span: sentence_at[span.start])
    return [Span(*sentence, sum(span.weight for span in words)) for sentence, words in groups]


@torch.inference_mode()
def explain(model: LabelEmbeddingModel, tokenizer: Any, text: str, label: Any, task_id: int) -> Explanation:
    """Weigh each word of `text` as evidence for `label`, or for the best label if that is None."""
    task = model.config.label_set.tasks[task_id]
    encoding = tokenizer(text, add_special_tokens=False, return_offsets_mapping=True)
    ids = torch.tensor(encoding["input_ids"], dtype=torch.long, device=model.device)
    tokens = Packed(ids, ids.new_tensor([len(ids)]))
    predictions = model.decide(tokens, task_id)
    probabilities, position = predictions.probabilities[0], int(predictions.top[1])
    # An answer that fell back to a parent rests on the best label below that parent.
    if label is not None and str(label) not in set(task.path(task.names[position])) - task.positions.keys():
        position = task.position(label)
    is_word = ~is_marker(ids, model.config)
    words, found = _words(text, list(compress(encoding["offset_mapping"], is_word.tolist())))
    word_ids = torch.zeros_like(ids).masked_scatter(is_word, ids.new_tensor(found))
    weights = _weigh_words(model, tokens, word_ids, task_id, position).tolist() if words else []
    spans = [Span(start, end, weight) for (start, end), weight in zip(words, weights, strict=True) if end > start]
    return Explanation(text, task.values[position], float(probabilities[position]), spans, _by_sentence(text, spans))
