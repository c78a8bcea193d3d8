"""BERT's WordPiece for ASCII texts. Even in tokie, tokenizing takes longer than all the rest of a `fast` model.

The vocabulary, and what becomes of each character, are read from the tokenizer itself.
"""

from typing import NamedTuple

import numpy as np
from tokenizers import Tokenizer

from hf_labelemb.runtime.compiling import Box, boxed, compiled, inner, signed

SEPARATOR = 0xFF  # between texts
_LETTER, _SPACE, _SIGN, _DROPPED = range(4)
# A slot of the table holds the upper bits of a piece's hash, and its id in the lower ones.
_ID_BITS = np.uint64(20)
_FIRST, _LATER, _MIXER = np.uint64(0x243F6A8885A308D3), np.uint64(0x13198A2E03707344), np.uint64(0x9E3779B97F4A7C15)
MAX_PIECES = 2 ** int(_ID_BITS)


class Pieces(NamedTuple):
    slots: np.ndarray
    kinds: np.ndarray  # by byte
    letters: np.ndarray  # by byte, what the normalizer makes of it
    longest_word: int
    unknown: int


@inner
def _extended(state: np.uint64, letter: np.uint8) -> np.uint64:
    mixed = (state ^ np.uint64(letter)) * _MIXER
    return mixed ^ (mixed >> np.uint64(32))


@inner
def _slot(slots: np.ndarray, state: np.uint64) -> np.uint64:
    """Where the piece with this hash is, or else an empty slot."""
    mask = np.uint64(len(slots) - 1)
    slot = state & mask
    while slots[slot] and slots[slot] >> _ID_BITS != state >> _ID_BITS:
        slot = (slot + np.uint64(1)) & mask
    return slot


@compiled
def _fill(slots: np.ndarray, spellings: np.ndarray, ids: np.ndarray, start: np.uint64) -> None:
    state, number = start, 0
    for letter in spellings:
        if letter == SEPARATOR:
            slots[_slot(slots, state)] = state >> _ID_BITS << _ID_BITS | ids[number]
            state, number = start, number + 1
        else:
            state = _extended(state, letter)


@inner
def _add_word(pieces: Pieces, word: np.ndarray, size: int, states: np.ndarray, ids: np.ndarray, count: int) -> int:
    """Write the longest piece that fits, again and again, from `ids[count]` on. Returns the new count."""
    first, start, slots = count, 0, pieces.slots
    while start < size:
        state, stop = _LATER if start else _FIRST, size if size <= pieces.longest_word else start
        for place in range(start, stop):
            state = states[place] = _extended(state, word[place])
        while stop > start and not slots[_slot(slots, states[stop - 1])]:
            stop -= 1
        if stop == start:
            ids[first] = pieces.unknown
            return first + 1
        ids[count] = slots[_slot(slots, states[stop - 1])] & np.uint64(MAX_PIECES - 1)
        start, count = stop, count + 1
    return count


@compiled
def split_into_pieces(box: Box, joined: bytes, text_count: int) -> tuple[np.ndarray, np.ndarray]:
    """The ids and lengths of ASCII texts that are joined by `SEPARATOR`, and hold no special token or quoted mail."""
    pieces = box.value
    kinds, letters, slots, longest = pieces.kinds, pieces.letters, pieces.slots, pieces.longest_word
    ids, lengths = np.empty(len(joined), np.uint32), np.empty(text_count, np.uint64)
    word, states = np.empty(longest + 1, np.uint8), np.empty(longest + 1, np.uint64)
    count = text = text_start = size = signed(0)
    state = _FIRST
    for place in range(len(joined) + 1):
        byte = np.uint8(joined[place] if place < len(joined) else SEPARATOR)
        kind = kinds[byte]
        if kind == _LETTER:
            word[min(size, longest)], size, state = letters[byte], size + 1, _extended(state, letters[byte])
        elif kind != _DROPPED:
            if size:
                whole = slots[_slot(slots, state)]  # most words are one piece
                if whole and size <= longest:
                    ids[count], count = whole & np.uint64(MAX_PIECES - 1), count + 1
                else:
                    count = _add_word(pieces, word, size, states, ids, count)
            size, state = 0, _FIRST
            if kind == _SIGN:
                whole = slots[_slot(slots, _extended(_FIRST, letters[byte]))]
                ids[count], count = signed(whole & np.uint64(MAX_PIECES - 1)) if whole else pieces.unknown, count + 1
            elif byte == SEPARATOR and text < text_count:
                lengths[text], text, text_start = count - text_start, text + 1, count
    return ids[:count], lengths


def pieces_of(backend: Tokenizer) -> Box:
    """The `Pieces` of a WordPiece tokenizer with BERT's rules."""
    kinds, letters = np.full(256, _SPACE, np.uint8), np.zeros(256, np.uint8)
    for byte in range(128):
        between = backend.normalizer.normalize_str(f"0{chr(byte)}0")
        words = len(backend.pre_tokenizer.pre_tokenize_str(between))
        kinds[byte], letters[byte] = (
            _DROPPED if between == "00" else (_LETTER, _SPACE, _SIGN)[words - 1],
            ord(between[1]),
        )
    model, vocabulary = backend.model, backend.get_vocab(with_added_tokens=False)
    firsts, prefix = (
        {piece: vocabulary[piece] for piece in filter(str.isascii, vocabulary)},
        model.continuing_subword_prefix,
    )
    laters = {piece.removeprefix(prefix): number for piece, number in firsts.items() if piece.startswith(prefix)}
    slots = np.zeros(2 ** (3 * len(firsts) + 1).bit_length(), np.uint64)
    for start, group in ((_FIRST, firsts), (_LATER, laters)):
        spellings = np.frombuffer(chr(SEPARATOR).join([*group, ""]).encode("latin-1"), np.uint8)
        _fill(slots, spellings, np.fromiter(group.values(), np.uint64), start)
    pieces = Pieces(slots, kinds, letters, model.max_input_chars_per_word, vocabulary[model.unk_token])
    return boxed(pieces)
