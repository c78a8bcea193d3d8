"""From logits to answers, one text at a time. `models.decisions` is the form for tensors."""

import math
from typing import NamedTuple

import numpy as np

from hf_labelemb.models.equations import abstains, label_fit
from hf_labelemb.runtime.compiled_scorer import dot, inverse_norm
from hf_labelemb.runtime.compiled_windows import Cutting
from hf_labelemb.runtime.compiling import Box, compiled, inner, signed


class Rules(NamedTuple):
    """All but the scorer that one task needs: mostly its `Decision`, with a value for each label."""

    cutting: Cutting
    quote_cost: np.float32
    temperature: np.float32
    offsets: np.ndarray
    anchors: np.ndarray  # [K, width], of unit length
    thresholds: np.ndarray
    min_tags: int
    abstains_without_tags: bool
    positive: int  # the label that is the answer from its threshold on, or -1
    min_scores: np.ndarray
    min_fits: np.ndarray
    window_penalty: float
    parent_fallback: float
    lineages: np.ndarray  # as `Task.lineages`


@inner
def argmax(values: np.ndarray, row: int, left_out: int) -> int:
    """The first column with the row's highest value, other than `left_out`."""
    best = signed(left_out == 0)
    highest = values[row, best]
    for column in range(values.shape[1]):
        if values[row, column] > highest and column != left_out:
            best, highest = column, values[row, column]
    return best


@inner
def _surest_node(rule: Rules, probabilities: np.ndarray, text: int, label: int) -> tuple[int, float]:
    """Climb from a label to the first node that holds `parent_fallback`, or else to the top of its path."""
    lineages, node, score = rule.lineages, label, 0.0
    for step in range(lineages.shape[1]):
        if score >= rule.parent_fallback or lineages[label, step] == len(lineages):
            break
        node, score = lineages[label, step], 0.0
        for other in range(probabilities.shape[1]):
            for height in range(lineages.shape[1]):
                score += probabilities[text, other] * (lineages[other, height] == node)
    return node, min(score, 1.0)


@compiled
def decide_labels(
    rules: Box, logits: np.ndarray, embeddings: np.ndarray, best: np.ndarray, counts: np.ndarray, unreadable: np.ndarray
) -> tuple:
    """The probabilities, labels, nodes, scores and abstentions of `Answers`, from what `cut` and `join` give."""
    rule, (text_count, label_count) = rules.value, logits.shape
    probabilities, scores = np.empty((text_count, label_count), np.float32), np.empty(text_count, np.float32)
    labels, nodes = np.empty(text_count, np.int64), np.empty(text_count, np.int64)
    abstained = np.empty(text_count, np.bool_)
    for text in range(text_count):
        label = likeliest = argmax(logits, text, signed(-1))
        total = 0.0
        for other in range(label_count):
            probabilities[text, other] = math.exp(logits[text, other] - logits[text, likeliest])
            total += probabilities[text, other]
        for other in range(label_count):
            probabilities[text, other] /= np.float32(total)
        if rule.positive >= 0:
            is_positive = probabilities[text, rule.positive] >= rule.thresholds[rule.positive]
            label = rule.positive if is_positive else argmax(probabilities, text, rule.positive)
        labels[text], nodes[text], scores[text] = label, label, probabilities[text, label]
        if rule.parent_fallback:
            nodes[text], scores[text] = _surest_node(rule, probabilities, text, label)
        likeness = dot(embeddings, best[text], rule.anchors, likeliest) * inverse_norm(embeddings, best[text])
        fit = label_fit(likeness, probabilities[text, likeliest], counts[text, 0], rule.window_penalty)
        abstained[text] = abstains(scores[text], rule.min_scores[label], fit, rule.min_fits[label], unreadable[text])
    return probabilities, labels, nodes, scores, abstained


@compiled
def decide_tags(rules: Box, logits: np.ndarray, unreadable: np.ndarray) -> tuple:
    """The probabilities, tags, labels, scores and abstentions of `Answers`."""
    rule, (text_count, tag_count) = rules.value, logits.shape
    probabilities, tags = np.empty((text_count, tag_count), np.float32), np.empty((text_count, tag_count), np.bool_)
    labels, scores = np.empty(text_count, np.int64), np.empty(text_count, np.float32)
    abstained, margins = np.empty(text_count, np.bool_), np.empty((1, tag_count), np.float32)
    for text in range(text_count):
        count = 0
        for tag in range(tag_count):
            probabilities[text, tag] = 1 / (1 + math.exp(-logits[text, tag]))
            margins[0, tag] = probabilities[text, tag] - rule.thresholds[tag]
            tags[text, tag] = margins[0, tag] >= 0 and not unreadable[text]
            count += tags[text, tag]
        for _ in range(0 if unreadable[text] else min(rule.min_tags, tag_count)):
            tag = argmax(margins, signed(0), signed(-1))
            tags[text, tag], margins[0, tag], count = True, -np.inf, count + 1
        labels[text] = argmax(probabilities, text, signed(-1))
        scores[text] = probabilities[text, labels[text]]
        abstained[text] = count == 0 if rule.abstains_without_tags else unreadable[text]
    return probabilities, tags, labels, scores, abstained
