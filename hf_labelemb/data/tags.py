"""Turning a column of cells into single labels or lists of tags."""

import csv
import logging
import re
from collections import Counter
from collections.abc import Callable, Sequence

from hf_labelemb.data.examples import Target
from hf_labelemb.data.formats.base import column_key
from hf_labelemb.data.formats.lines import FASTTEXT_LABEL
from hf_labelemb.data.formats.nested import cell_text, parsed
from hf_labelemb.data.texts import label_name
from hf_labelemb.models.errors import InputError
from hf_labelemb.models.label_set import Task

logger = logging.getLogger(__name__)

NEVER_SPLIT = "none"
_SEPARATORS = {"|": r"\|", ";": ";", ",": ",", "#": r"(?<=\S)#(?=\w)"}  # not the # of `C#` or `Issue #7`
# Lists without quotes, as Postgres, Java and Spark print them: {a,b}, [a, b], (a, b).
_BARE_LIST = re.compile(r"""\{(?:"[^"]*"|[^{}:="'])*\}|\[[^][{"']*\]|\([^()"',]*,[^()"']*\)""")
# What no label begins with: a bracket and a quote, a list of lists, an object, or a bracket that is never closed.
_SYNTAX = re.compile(r"""[\w.]*[\[({][\s\[({]*([\w.]+\()?["']|\[\s*[\[{].*,|\{[^}]*[:=]|[\[{][^])}]+$""")


def parse_targets(
    cells: Sequence[Target],
    column: str,
    separator: str | None,
    task: Task | None,
    where: Callable[[int], str],
    only_column: bool = True,
) -> list[Target]:
    """One task's targets. A model's `task` says whether they are tags; without one, the cells and `separator` do."""
    texts = {cell: label_name(cell) for cell in {cell for cell in cells if isinstance(cell, str)}}
    names = set(texts.values()) - {""}
    known = {*(task.positions if task else ())}
    may_split = (separator or "").lower() != NEVER_SPLIT
    written = _written_lists(names - known) if may_split else {}
    listed = {tag for tags in (*written.values(), *(cell for cell in cells if isinstance(cell, list))) for tag in tags}
    plain = names - known - listed - written.keys()
    if broken := {*filter(_SYNTAX.match, (plain if may_split else set()) | (listed - known))}:
        items = (written.get(texts[cell], [texts[cell]]) if isinstance(cell, str) else cell for cell in cells)
        row = next(row for row, tags in enumerate(items) if broken.intersection(tags or ()))
        raise InputError(
            f"{where(row)}: {cells[row]!r:.100} in column {column!r} is not a label or a list of labels. "
            'Write the cell as a name, or as a list such as ["billing", "urgent"].'
        )

    pattern = None
    if may_split and (task is None or task.multi_label):
        if not separator and task:
            pattern = next((one for one in _SEPARATORS.values() if any(re.search(one, name) for name in plain)), None)
        elif not separator:
            pattern = _guess_separator(cells, plain, column, where)
        elif only_column or any(separator in name for name in names):  # or else the flag is meant for another column
            pattern = re.escape(separator)
    if not (pattern or written or list in set(map(type, cells)) or (task and task.multi_label)):
        return [texts.get(cell) or None for cell in cells]  # type: ignore[arg-type]
    split = {name: re.split(pattern, name) for name in plain} if pattern else {}
    parts = {cell: written.get(name, split.get(name, [name])) for cell, name in texts.items()}
    lists = [parts[cell] if isinstance(cell, str) else cell for cell in cells]
    refuse_multi_hot_lists(lists, where, "List the tags by name, or use --tag-column with a 0/1 column for each.")
    tag_names = {tag: label_name(tag) for tag in {tag for tags in lists for tag in tags or ()}}
    return [tags and list(dict.fromkeys(filter(None, map(tag_names.get, tags)))) for tags in lists]


def refuse_multi_hot_lists(lists: Sequence[Sequence[object] | None], where: Callable[[int], str], remedy: str) -> None:
    """A list names tags, so `[0, 1]` is the tags 0 and 1. Read that way, `[0, 1, 0]` would silently mean the same."""
    flags = {"0", "1", "0.0", "1.0", "true", "false"}
    if all(str(tag).lower() in flags for tags in lists for tag in tags or ()):
        for row, tags in enumerate(lists):
            if tags and len(set(tags)) < len(tags):
                raise InputError(
                    f"{where(row)}: {list(tags)!r:.80} looks like 0/1 flags, but a list names tags. {remedy}"
                )


def _written_lists(names: set[str]) -> dict[str, list[str]]:
    """The items of each name that spells out a list. Brackets alone, as in `[urgent]`, do not make one."""
    lists = {name: list(map(cell_text, value)) for name in names if isinstance(value := parsed(name), list)}
    lists |= {name: FASTTEXT_LABEL.findall(name) for name in names if FASTTEXT_LABEL.match(name)}
    bare = list(filter(_BARE_LIST.fullmatch, names - lists.keys()))
    if lists or any("," in name for name in bare) or all(name.startswith("{") for name in names):
        for name in bare:
            items = next(csv.reader([" ".join(name[1:-1].splitlines())], escapechar="\\", skipinitialspace=True))
            lists[name] = [item for item in items if item != "NULL"]
    return lists


def _guess_separator(cells: Sequence[object], names: set[str], column: str, where: Callable[[int], str]) -> str | None:
    """Tags combine freely, whereas the words of a label such as `Arts, crafts` keep their places."""
    for separator, pattern in _SEPARATORS.items():
        splits = {name: [part.strip() for part in re.split(pattern, name) if part.strip()] or [name] for name in names}
        pieces = [part for parts in splits.values() if parts[1:] for part in parts]
        if not pieces:
            continue
        counts = Counter(part for parts in splits.values() for part in set(parts))
        could_be_tags = separator in "|#" or any(counts[part] > 1 for part in pieces)
        free = {parts[0] for parts in splits.values()} & {parts[-1] for parts in splits.values()}
        is_named_so = column_key(column) == "tags" or (column_key(column) == "labels" and could_be_tags)
        if is_named_so or sum(part in free for part in pieces) > len(pieces) / 2:
            message = "Reading column %r as tags separated by %r. Pass --tag-separator none to keep each cell whole."
            logger.info(message, column, separator)
            return pattern
        if could_be_tags:
            row = next(row for row, cell in enumerate(cells) if len(splits.get(label_name(cell), ())) > 1)
            raise InputError(
                f"{where(row)}: {cells[row]!r} in column {column!r} could be one label or several tags. "
                f"Pass --tag-separator {separator!r} to split such cells, or --tag-separator none to keep them whole."
            )
    return None
