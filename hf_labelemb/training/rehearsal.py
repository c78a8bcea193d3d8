"""Made-up texts that stand in for a model's old rows, which it does not keep. Its own answers are their targets."""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from hf_labelemb.evaluation.assess import score_all
from hf_labelemb.models.base import LabelEmbeddingModel
from hf_labelemb.models.label_vectors import tokens_of
from hf_labelemb.models.packed import Packed
from hf_labelemb.models.windows import is_marker
from hf_labelemb.runtime.predictor import chunks

# By whether the model pads, which makes it slow:
_TRIED_TOKENS = {True: 5000, False: 60_000}
_MOST_TEXTS = {True: 2000, False: 8000}
_FEWEST_TEXTS = {True: 400, False: 3000}
_TEXTS_PER_ROW = 20
_KEYWORDS = 30  # for each label
_RIVAL_SHARE, _RIVALS = 0.7, 3
_SHORT_FRAGMENT = 5
_SAMPLED_ROWS = 2000


@dataclass(frozen=True)
class Rehearsal:
    """N texts, and the calibrated logits [N, K] that one task should go on giving them."""

    tokens: Packed
    logits: Tensor


def _rows_of(tokens: Packed) -> list[list[int]]:
    return [row.tolist() for row in tokens.ids.split(tokens.lengths.tolist())]


def _keywords(model: LabelEmbeddingModel, tokenizer: Any, task_id: int) -> list[list[int]]:
    """For each label, the tokens that speak most for it when read alone."""
    words = sorted(number for token, number in tokenizer.get_vocab().items() if token[-1].isalpha() and token[0] != "#")
    count = _TRIED_TOKENS[model.pads] // len(model.config.label_set.tasks) ** model.pads
    ids = torch.tensor([word for word in words if len(tokenizer.convert_ids_to_tokens(word)) > 1][:count] or words)
    best_values, best_ids = [], []
    for first, stop in chunks(model, len(ids), task_id):
        part = ids[first:stop]
        scores = score_all(model, Packed(part, torch.ones_like(part)).to(model.device), task_id, bf16=True)
        # A cosine ignores a vector's length, but within a text a longer vector counts for more.
        leads = (scores.logits - scores.logits.mean(0)) * scores.embeddings.norm(dim=1, keepdim=True)
        values, places = leads.cpu().topk(min(_KEYWORDS, max(1, len(part) // 8)), dim=0)
        best_values.append(values)
        best_ids.append(part[places])
    order = torch.cat(best_values).argsort(0, descending=True)[:_KEYWORDS]
    return torch.cat(best_ids).gather(0, order).T.tolist()


@torch.no_grad()
def rehearsal_for(
    model: LabelEmbeddingModel,
    tokenizer: Any,
    task_id: int,
    new_texts: Packed,
    is_updated: bool,
    seed: int,
    stressed: Sequence[int] = (),
) -> Rehearsal:
    """Splice each label's keywords into pieces of the new texts: what an update breaks looks a little like those.

    Args:
        model: the model before the update.
        tokenizer: its tokenizer.
        task_id: the task to rehearse.
        new_texts: the texts of the update; there may be none.
        is_updated: whether they are labelled for this task. If not, they also serve as they are.
        seed: of the splices.
        stressed: the positions of labels that half of the texts should be about.
    """
    chance, task = random.Random(seed), model.config.label_set.tasks[task_id]
    keywords = _keywords(model, tokenizer, task_id)
    names = _rows_of(tokens_of(tokenizer, [label.meaning for label in task.labels], model))
    is_word = ~is_marker(new_texts.ids, model.config)
    rows = [row for row in _rows_of(Packed(new_texts.ids[is_word], new_texts.sum(is_word.long()))) if row]
    count = min(max(_TEXTS_PER_ROW * len(rows or names), _FEWEST_TEXTS[model.pads]), _MOST_TEXTS[model.pads])
    rows = chance.sample(rows, min(len(rows), _SAMPLED_ROWS)) or [
        own[:3] + name for own, name in zip(keywords, names, strict=True)
    ]
    logits = score_all(model, Packed.from_rows(rows).to(model.device), task_id, bf16=True).logits
    rivals = logits.topk(min(_RIVALS, len(names))).indices.tolist()

    def splice() -> list[int]:
        at, frame = chance.randrange(len(rows)), chance.choice(rows)
        label = chance.choice(rivals[at]) if chance.random() < _RIVAL_SHARE else chance.randrange(len(names))
        label = chance.choice(stressed) if stressed and chance.random() < 0.5 else label
        # Never most of a row, or its old answer would be rehearsed.
        longest = min(max(_SHORT_FRAGMENT, len(rows[at]) // 3), len(rows[at]) // 2)
        start, size = chance.randrange(len(rows[at])), chance.randint(min(1, longest), longest)
        own = [keywords[label][int(len(keywords[label]) * chance.random() ** 2)] for _ in range(chance.randint(1, 4))]
        parts = [rows[at][start : start + size], own if chance.random() < 0.5 else own[:1] + names[label]]
        chance.shuffle(parts)
        return (
            frame[: chance.randint(0, min(3, len(frame) // 3))]
            + parts[0]
            + parts[1]
            + frame[len(frame) - chance.randint(0, 1) :]
        )

    tokens = Packed.from_rows([splice() for _ in range(count)] + ([] if is_updated else rows))
    return Rehearsal(tokens, score_all(model, tokens.to(model.device), task_id, bf16=True).logits.cpu())
