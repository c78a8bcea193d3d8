"""From token ids to answers in one call, for a foldable model with one label a text.

For a single text, going back to Python between the steps would take longer than the steps do.
"""

import numpy as np

from hf_labelemb.runtime.compiled_decisions import argmax, decide_labels
from hf_labelemb.runtime.compiled_pieces import split_into_pieces
from hf_labelemb.runtime.compiled_scorer import score_windows
from hf_labelemb.runtime.compiled_windows import cut, join
from hf_labelemb.runtime.compiling import Box, compiled, signed


@compiled
def likeliest_labels(rules: Box, folded: Box, ids: np.ndarray, text_lengths: np.ndarray) -> tuple[np.ndarray, int]:
    """The position of each text's likeliest label, and `Windows.foreign_count`."""
    words, _, lengths, counts, _, foreign_count = cut(rules, ids, text_lengths)
    logits, labels = join(rules, counts, score_windows(folded, words, lengths)[0])
    for text in range(len(labels)):
        labels[text] = argmax(logits, text, signed(-1))
    return labels, foreign_count


@compiled
def one_answer(rules: Box, folded: Box, ids: np.ndarray, text_lengths: np.ndarray) -> tuple[int, float, bool, int]:
    """The node, the score and the abstention for one text, and `Windows.foreign_count`."""
    words, _, lengths, counts, unreadable, foreign_count = cut(rules, ids, text_lengths)
    window_logits, embeddings = score_windows(folded, words, lengths)
    logits, best = join(rules, counts, window_logits)
    _, _, nodes, scores, abstained = decide_labels(rules, logits, embeddings, best, counts, unreadable)
    return nodes[0], scores[0], abstained[0], foreign_count


@compiled
def plain_answer(rules: Box, folded: Box, pieces: Box, text: bytes, decides: bool) -> tuple[int, float, bool, int]:
    """`one_answer` for a text that `split_into_pieces` can read; unless it `decides`, only the likeliest label."""
    ids, lengths = split_into_pieces(pieces, text, signed(1))
    if decides:
        return one_answer(rules, folded, ids, lengths)
    labels, foreign_count = likeliest_labels(rules, folded, ids, lengths)
    return labels[0], np.float32(0), False, foreign_count  # type: ignore[return-value]
