"""Turning a column of cells into single labels or lists of tags."""

import ast
import logging
import re
from collections import Counter
from collections.abc import Callable, Collection, Sequence

from hf_labelemb.data.examples import Target
from hf_labelemb.data.formats.base import Cell, column_key
from hf_labelemb.data.texts import label_name
from hf_labelemb.models.errors import InputError
from hf_labelemb.models.label_set import Task

logger = logging.getLogger(__name__)

NEVER_SPLIT = "none"
_SEPARATORS = "|;,"
_ITEM = r"""(?:"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|-?\d+(?:\.\d+)?)"""
# As JSON, Python and NumPy print a list: ["a", "b"], ['a', 'b'], ['a' 'b'].
_WRITTEN_LIST = re.compile(rf"\[\s*(?:(?>{_ITEM})[\s,]*)*+\]")


def parse_targets(
    cells: Sequence[Cell],
    column: str,
    separator: str | None,
    task: Task | None,
    where: Callable[[int], str],
    only_column: bool = True,
) -> list[Target]:
    """One task's targets. A model's `task` says whether they are tags; without one, the cells and `separator` do."""
    texts = {cell: label_name(cell) for cell in {cell for cell in cells if isinstance(cell, str)}}
    names = set(texts.values()) - {""}
    has_lists = list in set(map(type, cells))
    known = task.positions if task else {}

    split: Callable[[str], list[str]] | None = None
    if separator != NEVER_SPLIT and names and all(_WRITTEN_LIST.fullmatch(name) for name in names):
        split = _list_items if names - known.keys() else None
    elif task is None or task.multi_label:
        if separator is None:
            separator = _separator_in(names - known.keys()) if task else _guess_separator(cells, names, column, where)
        elif separator != NEVER_SPLIT and not only_column and not any(separator in name for name in names):
            separator = None  # the flag is meant for another column
        if separator and separator != NEVER_SPLIT:
            split = lambda name: [name] if name in known else name.split(separator)  # noqa: E731

    if not (split or has_lists or (task.multi_label if task else False)):
        return [texts[cell] or None for cell in cells]  # type: ignore[index]
    parts = {cell: split(name) if split else [name] for cell, name in texts.items()}
    lists = [parts[cell] if isinstance(cell, str) else cell for cell in cells]
    refuse_multi_hot_lists(
        lists, where, "List each row's tags by name, or use --tag-column with a 0/1 column for each."
    )
    tag_names = {tag: label_name(tag) for tag in {tag for tags in lists for tag in tags}}
    return [list(dict.fromkeys(filter(None, map(tag_names.get, tags)))) for tags in lists]


def refuse_multi_hot_lists(lists: Sequence[Sequence[object] | None], where: Callable[[int], str], remedy: str) -> None:
    """A list names tags, so `[0, 1]` is the tags 0 and 1. Read that way, `[0, 1, 0]` would silently mean the same."""
    flags = {"0", "1", "0.0", "1.0", "true", "false"}
    if all(str(tag).lower() in flags for tags in lists for tag in tags or ()):
        for row, tags in enumerate(lists):
            if tags and len(set(tags)) < len(tags):
                raise InputError(
                    f"{where(row)}: {list(tags)!r:.80} looks like 0/1 flags, but a list names tags. {remedy}"
                )


def _list_items(written: str) -> list[str]:
    items = re.findall(_ITEM, written)
    return [_unescaped(item) if item[0] in "'\"" else item for item in items]


def _unescaped(literal: str) -> str:
    try:
        text = ast.literal_eval(literal.replace("\\/", "/"))
    except (SyntaxError, ValueError):
        return literal[1:-1]
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")  # JSON writes an emoji as two halves


def _separator_in(names: Collection[str]) -> str | None:
    return next((separator for separator in _SEPARATORS if any(separator in name for name in names)), None)


def _guess_separator(cells: Sequence[Cell], names: set[str], column: str, where: Callable[[int], str]) -> str | None:
    """Tags combine freely, whereas the words of a label such as `Arts, crafts` keep their places."""
    for separator in _SEPARATORS:
        splits = {name: [part.strip() for part in name.split(separator) if part.strip()] for name in names}
        combined = [name for name, parts in splits.items() if len(parts) > 1]
        if not combined:
            continue
        pieces = [part for name in combined for part in splits[name]]
        counts = Counter(part for parts in splits.values() for part in set(parts))
        recurring = any(counts[part] > 1 for part in pieces)
        could_be_tags = recurring or separator == "|"
        free = {parts[0] for parts in splits.values() if parts} & {parts[-1] for parts in splits.values() if parts}
        if (
            column_key(column) == "tags"
            or (column_key(column) == "labels" and could_be_tags)
            or sum(part in free for part in pieces) > len(pieces) / 2
        ):
            logger.info(
                "Reading column %r as tags separated by %r. Pass --tag-separator none to keep each cell whole.",
                column,
                separator,
            )
            return separator
        if could_be_tags:
            row = next(row for row, cell in enumerate(cells) if len(splits.get(label_name(cell), ())) > 1)
            raise InputError(
                f"{where(row)}: {cells[row]!r} in column {column!r} could be one label or several tags. "
                f"Pass --tag-separator {separator!r} to split such cells, or --tag-separator none to keep them whole."
            )
    return None
