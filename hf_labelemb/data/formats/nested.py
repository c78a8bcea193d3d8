"""Lists and objects inside cells, and dotted paths into them such as `data.text`."""

import ast
import json
import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

NUMBERS_AS_TEXT = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=lambda _: None)
_VOID = (("was_cancelled", True), ("status", "discarded"))  # answers taken back in Label Studio and Argilla
# NumPy prints a list without commas, and Python would take ['a' 'b'] for ['ab'].
_ITEM_AND_GAP = re.compile(r"""("(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|[\d.}])(\s+(?=[-"'\d{]))?""")


def parsed(cell: Any) -> Any:
    """The list or object that a cell spells out as JSON, Python or NumPy print it; any other cell as it is."""
    if not isinstance(cell, str) or not cell.lstrip().startswith(("[", "{", "(", "set()")):
        return cell
    with suppress(ValueError, RecursionError):
        return NUMBERS_AS_TEXT.decode(cell)
    with suppress(ValueError, RecursionError, SyntaxError, TypeError, MemoryError):
        value = ast.literal_eval(_ITEM_AND_GAP.sub(lambda item: item[1] + "," * bool(item[2]), cell.strip()))
        if isinstance(value, list | dict | tuple | set):
            return NUMBERS_AS_TEXT.decode(json.dumps(value, default=sorted))
    return cell


def cell_text(value: object) -> str:
    """A value as text: a missing one is empty, and a list or object is JSON."""
    if isinstance(value, str):
        return value
    return "" if value is None else json.dumps(value, ensure_ascii=False, default=str)


def as_cell(value: object) -> str | list[str]:
    return list(map(cell_text, value)) if isinstance(value, list) else cell_text(value)


def leaves(values: Sequence[Any], path: str) -> dict[str, set[str]]:
    """The plain values inside `values`, which are at `path`, by their own paths. Numbers as keys share a `*`."""
    found: dict[str, set[str]] = defaultdict(set)
    pending = [(path, parsed(value)) for value in values]
    for path, value in pending:
        if isinstance(value, dict):
            pending += [(f"{path}.{'*' if str(key).isdecimal() else key}", part) for key, part in value.items()]
        elif isinstance(value, list):
            pending += [(path, item) for item in value]
        elif value not in (None, ""):
            found[path].add(cell_text(value))
    return found


def follow(value: Any, steps: Sequence[str]) -> Any:
    """What the steps of a path lead to, or None. A path through a list gives a list, with what each item holds.

    A step is a key, a position in a list, `*` for every item or value, or `key=value` to keep only such objects.
    """
    if not steps:
        return value
    step, rest, value = steps[0], steps[1:], parsed(value)
    if isinstance(value, dict):
        key, is_filter, wanted = step.partition("=")
        if is_filter:
            return follow(value, rest) if cell_text(value.get(key)) == wanted else None
        return follow(list(value.values()), steps) if step == "*" else follow(value.get(step), rest)
    if not isinstance(value, list):
        return None
    items = [item for item in value if not (isinstance(item, dict) and any(mark in item.items() for mark in _VOID))]
    if step.isdecimal():
        return follow(items[int(step)], rest) if int(step) < len(items) else None
    parts = [part for item in items if (part := follow(item, rest if step == "*" else steps)) is not None]
    return [found for part in parts for found in (part if isinstance(part, list) else [part])] if parts else None


def picked(cell: Any, steps: Sequence[str]) -> Any:
    """As `follow`, but a cell without objects stays: beside `{"choices": [...]}`, tools write one choice bare."""
    found = follow(cell, steps)
    return cell if found is None and steps[0].isidentifier() and leaves([cell], "").keys() == {""} else found
