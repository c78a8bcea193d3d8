"""Rasa's training data: intents and their examples, in YAML."""

import re
from collections.abc import Iterator

import pyarrow as pa
import yaml

from hf_labelemb.data.formats.files import TextFile
from hf_labelemb.models.errors import InputError

_ENTITY = re.compile(r"\[([^][]*)\](?:\([^)]*\)|\{[^}]*\}|\[\{.*?\}\])")  # [Oslo](city), [Oslo]{"entity": "city"}


def read_rasa(text: TextFile) -> Iterator[pa.Table]:
    """A row of `text` and `intent` for each example. Synonyms, patterns and lookup tables are not examples."""
    try:
        entries = yaml.load("".join(text.lines()), yaml.BaseLoader)["nlu"]  # this loader leaves `no` and `007` as text
        rows = [
            {"text": _ENTITY.sub(r"\1", example).strip(), "intent": entry["intent"].strip()}
            for entry in entries
            if "intent" in entry
            for example in _examples(entry.get("examples", ""))
        ]
    except (yaml.YAMLError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(
            f"{text.source} is not Rasa's YAML, which lists each `intent` and its `examples` under `nlu` ({error}). "
            "Mend it, or save the data as CSV or JSON."
        ) from error
    yield pa.Table.from_pylist(rows)


def _examples(examples: str | list) -> list[str]:
    if isinstance(examples, str):
        return re.findall(r"(?m)^\s*- *(.*)", examples)
    return [example if isinstance(example, str) else example["text"] for example in examples]
