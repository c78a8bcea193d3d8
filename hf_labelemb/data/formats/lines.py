"""A text on each line: plain, or with fastText's `__label__` words."""

import re
from collections.abc import Iterator

import pyarrow as pa

from hf_labelemb.data.formats.files import TextFile

FASTTEXT_LABEL = re.compile(r"__label__(\S+)\s*")


def read_lines(text: TextFile) -> Iterator[pa.Table]:
    for lines in text.batches(text.lines()):
        yield pa.table({"text": [line.rstrip("\r\n") for line in lines]})


def read_fasttext(text: TextFile) -> Iterator[pa.Table]:
    has_tags = any(line.count("__label__") > 1 for line in text.lines())
    for lines in text.batches(text.lines()):
        rows = [FASTTEXT_LABEL.split(line) for line in lines]  # text, label, text, label, ..., text
        columns = {"text": ["".join(parts[::2]).strip() for parts in rows]}
        if has_tags:
            yield pa.table(columns | {"labels": pa.array([parts[1::2] for parts in rows], pa.list_(pa.string()))})
        else:
            yield pa.table(columns | {"label": ["".join(parts[1::2]) for parts in rows]})
