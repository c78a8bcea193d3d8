"""A text on each line: plain, or with fastText's `__label__` words."""

import re
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from hf_labelemb.data.formats.base import ArrowTable
from hf_labelemb.data.formats.files import TextFile

_LABEL = re.compile(r"__label__(\S+)\s*")
_TWO_LABELS = re.compile(r"__label__[^\r\n]*?[ \t]__label__")


def read_lines(text: TextFile) -> Iterator[ArrowTable]:
    for number, lines in text.lines():
        yield ArrowTable(text.source, number + np.arange(len(lines)), pa.table({"text": pa.array(lines, pa.string())}))


def starts_with_fasttext(text: TextFile) -> bool:
    return re.match(r"\s*([^\r\n]*[ \t])?__label__\S", text.start.lstrip()) is not None


def read_fasttext(text: TextFile) -> Iterator[ArrowTable]:
    has_tags = any(_TWO_LABELS.search(block) for block in text.blocks())
    for number, lines in text.lines():
        rows = [_LABEL.split(line) for line in lines]  # text, label, text, label, ..., text
        columns = {"text": pa.array(["".join(parts[::2]).strip() for parts in rows], pa.string())}
        if has_tags:
            columns["labels"] = pa.array([parts[1::2] for parts in rows], pa.list_(pa.string()))
        else:
            columns["label"] = pa.array(["".join(parts[1::2]) for parts in rows], pa.string())
        yield ArrowTable(text.source, number + np.arange(len(lines)), pa.table(columns))
