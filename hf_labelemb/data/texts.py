"""Making texts and label names safe to use."""

import re
import unicodedata
from collections import deque
from collections.abc import Callable
from itertools import filterfalse

from hf_labelemb.data.limits import MAX_TEXT_CHARACTERS
from hf_labelemb.models.errors import InputError

_SURROGATE = re.compile("[\ud800-\udfff]")
_OUTER_SPACES = re.compile(r"\A[\s\u200b\ufeff]+|(?<![\s\u200b\ufeff])[\s\u200b\ufeff]+\Z")


def without_surrogates(text: str) -> str:
    """Replace half characters, which no tokenizer or file takes, one for one so that offsets hold."""
    return _SURROGATE.sub("\ufffd", text)


def checked_texts(texts: list[str], where: Callable[[int], str]) -> list[str]:
    """Texts that a tokenizer can take. Raises TypeError if one is not a string. No Python loop unless one is odd."""
    try:
        deque(map(str.encode, filterfalse(str.isascii, texts)), maxlen=0)
    except UnicodeEncodeError:
        texts = list(map(without_surrogates, texts))
    if max(map(len, texts), default=0) > MAX_TEXT_CHARACTERS:
        row = next(row for row, text in enumerate(texts) if len(text) > MAX_TEXT_CHARACTERS)
        raise InputError(
            f"{where(row)}: the text has {len(texts[row]):,} characters; the limit is {MAX_TEXT_CHARACTERS:,}. "
            "Shorten it, or split it into several rows."
        )
    return texts


def label_name(value: object) -> str:
    """The name of a label: labels that differ only in outer spaces or Unicode form are one label."""
    return unicodedata.normalize("NFC", _OUTER_SPACES.sub("", without_surrogates(str(value))))
