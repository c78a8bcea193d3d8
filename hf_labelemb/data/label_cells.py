"""The label names in what labelling tools export: objects, 0/1 flags, rival answers and rejected rows."""

import logging
from collections.abc import Sequence
from shlex import quote
from typing import Any

from hf_labelemb.data.formats.base import Table, column_key
from hf_labelemb.data.formats.nested import as_cell, cell_text, follow, leaves, parsed, picked
from hf_labelemb.models.errors import InputError

logger = logging.getLogger(__name__)

_TRUE, _FALSE = {"1", "1.0", "true", "yes", "y", "x"}, {"", "0", "0.0", "false", "no", "n"}
_NAMING_KEYS = ("result", "value", "choices", "taxonomy", "label", "name")  # the keys that lead to a label's name


def label_cells(table: Table, name: str) -> list[Any]:
    """The column `name` as labels or lists of them, taken out of any objects. Raises `InputError` when in doubt."""
    values = [parsed(value) for value in table.nested(name)] if name.endswith(".responses") else table.nested(name)
    inside = leaves([value for value in values if "{" in str(value)], "")  # most columns hold no object at all
    inside.pop("", None)
    if not inside and "." not in name and table.names.count(table.require(name)) == 1:
        return table.cells(name)
    has_tags = column_key(name.split(".")[0]) in ("tags", "labels") or name.endswith((".tags", ".labels"))
    is_keyed_by_label = any(path[1:] not in (*_NAMING_KEYS, "id") for path in inside)  # unlike {"label": 1}
    if is_keyed_by_label and all(text.lower() in _TRUE | _FALSE for texts in inside.values() for text in texts):
        values = [_true_keys(value) if isinstance(value, dict) else value for value in map(parsed, values)]
        has_tags = has_tags or [] in values
    elif inside:
        path = _path_to_names(table, name, inside)
        name, values = name + path, [picked(value, path.split(".")[1:]) for value in values]
    if name.endswith(".taxonomy"):  # Label Studio gives each choice as the path down to it
        values = [
            [" > ".join(map(str, path)) for path in value] if isinstance(value, list) else value for value in values
        ]
    if any(isinstance(value, list) and value[1:] for value in values):
        _refuse_rival_answers(table, name)
    values = [follow(value, ["*"]) for value in values] if name.endswith(".responses") else values  # Argilla's
    cells = list(map(as_cell, values))
    if has_tags or any(
        len({*cell}) > 1 or parsed("".join(cell)) != "".join(cell) for cell in cells if isinstance(cell, list)
    ):
        return cells
    return [cell if isinstance(cell, str) else "".join(cell[:1]) for cell in cells]  # tools put one choice in a list


def flagged_tags(table: Table, columns: Sequence[str]) -> list[list[str]]:
    """Each row's tags: the names of those of `columns` in which it has a 1."""
    flags = {name: [cell_text(cell).strip().lower() for cell in table.nested(name)] for name in columns}
    for name, cells in flags.items():
        if odd := [row for row, cell in enumerate(cells) if cell not in _TRUE and cell not in _FALSE]:
            raise InputError(
                f"{table.where(odd[0])}: tag column {name!r} holds {cells[odd[0]]!r}. Write 1, 0 or nothing."
            )
    return [[name for name in flags if flags[name][row] in _TRUE] for row in range(len(table))]


def rejected_rows(table: Table, labels: Sequence[str]) -> set[int]:
    """The rows whose `labels` columns say nothing true: rejected or ignored in Prodigy, or skipped in Label Studio."""
    answers = [column_key(str(cell)).rstrip(".") for cell in table.nested("answer")] if table.find("answer") else []
    is_prodigy = "_task_hash" in table.names
    rejections = {"ignore", "reject"} if is_prodigy or "accept" in answers else set()
    if "answer" in map(column_key, labels):  # then accept and reject are the labels
        rejections = {"ignore"} if is_prodigy else set()
    rows = {row for row, answer in enumerate(answers) if answer in rejections}
    if {name.split(".")[0] for name in labels} == {"annotations"} and table.find("annotations.result"):
        rows |= {row for row, cell in enumerate(table.nested("annotations")) if not follow(cell, ["*"])}
    if rows:
        logger.warning("Leaving out %d rejected or skipped rows (the first is %s).", len(rows), table.where(min(rows)))
    return rows


def _true_keys(flags: dict[str, Any]) -> list[str]:
    return [key for key, flag in flags.items() if cell_text(flag).lower() in _TRUE]


def _path_to_names(table: Table, name: str, inside: dict[str, set[str]]) -> str:
    naming = [path for path in inside if all(step.lower() in _NAMING_KEYS for step in path.split(".")[1:])]
    if len(naming) == 1 and naming[0].rpartition(".")[0] + ".start" not in inside:  # a span is not the text's label
        return naming[0]
    # Labels are words, and they vary, but less than ids and dates do.
    worded = [path for path in inside if any(map(str.isalpha, "".join(inside[path])))]
    worded.sort(key=lambda path: (len(inside[path]) == 1, not path.endswith(_NAMING_KEYS), len(inside[path])))
    offers = [f"--label-column {quote(name + path)} (such as {min(inside[path])[:30]!r})" for path in worded[:5]]
    remedy = f"Pass {' or '.join(offers)}" if offers else "They hold only numbers; write names or 0/1 flags instead"
    raise InputError(
        f"{table.source}: it is not clear where the objects in column {name!r} have their labels. {remedy}."
    )


def _refuse_rival_answers(table: Table, name: str) -> None:
    """The answers of different people, or to different questions, must not merge into one row's tags."""
    column, steps = table.locate(name)
    for depth in range(len(steps) + name.endswith(".responses")):
        head, rest = ".".join([str(column), *steps[:depth]]), steps[depth:]
        for row, cell in enumerate(map(parsed, table.nested(head))):
            items = [item for item in follow(cell, ["*"]) or [] if follow(item, rest)] if isinstance(cell, list) else []
            answers = {frozenset(leaves([follow(item, rest)], "")[""]) for item in items}
            choices = _ways_to_choose(items, rest) if len(answers) > 1 and not head.endswith("*") else []
            if choices and not (choices[0] == "0" and "*" in head):
                *singles, merged = (f"--label-column {quote('.'.join([head, step, *rest]))}" for step in choices)
                raise InputError(
                    f"{table.where(row)} holds several answers: {follow(cell, rest)!r:.100}. "
                    f"To take one, pass {' or '.join(singles)}. To take them all as tags, pass {merged}."
                )


def _ways_to_choose(items: list[Any], rest: list[str]) -> list[str]:
    """The steps that each pick one of `items`, and then `*`; none if the items are just a row's tags."""
    if not rest or rest[0] == "*" or rest[0].isdecimal() or not all(isinstance(item, dict) for item in items):
        return [] if rest else ["0", "*"]
    differing = {key for key in items[0] if key != rest[0] and any(item.get(key) != items[0][key] for item in items)}
    is_field = rest == ["value"] and len(items[0]) == 2  # such as {"id": 7, "value": "billing"}
    if questions := differing & ({"id", "key", "name"} if is_field else {"from_name", "name"} if rest[1:] else set()):
        return [*(f"{min(questions)}={item.get(min(questions))}" for item in items), "*"]
    return ["0", "*"] if rest[1:] or differing & {"user", "user_id", "score"} else []
