"""Premise-hypothesis pairs, and the cells that every table of pairs has."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from hf_labelemb.data.columns import Columns, texts_of
from hf_labelemb.data.tables import NO_OPTIONS, ReadOptions, Table, read_table
from hf_labelemb.models.errors import InputError

_YES, _NO = ("yes", "true", "1"), ("no", "false", "0", "neutral", "contradiction")
_NOT_LABELLED = ("", "-", "-1")  # SNLI marks pairs without a majority in these ways


@dataclass(frozen=True)
class TextPairs:
    premises: list[str]
    hypotheses: list[str]
    labels: list[bool]  # whether the premise entails the hypothesis


def filled_texts(table: Table, column: str, rows: Sequence[int]) -> list[str]:
    """The cells of `column` at `rows`, none of which may be blank."""
    cells = texts_of(table, Columns([table.require(column)]))
    for row in rows:
        if not cells[row].strip():
            raise InputError(f"{table.where(row)} has no {column}. Fill it in, or remove the row.")
    return [cells[row] for row in rows]


def truth_of(table: Table, relation: str) -> list[bool | None]:
    """Whether each row's `label` says that `relation` holds; None where it is not labelled."""
    meanings: dict[str, bool | None] = {
        **dict.fromkeys([relation, *_YES], True),
        **dict.fromkeys([f"not_{relation}", *_NO], False),
        **dict.fromkeys(_NOT_LABELLED),
    }
    cells = [str(cell).strip().lower() for cell in table.cells("label")]
    for row, cell in enumerate(cells):
        if cell not in meanings:
            # Three numbered classes are refused here, as data sets disagree on which number is entailment.
            raise InputError(
                f"{table.where(row)} has the label {cell!r}. Write {relation!r}, yes or 1 for a true pair, and "
                f"'not_{relation}', no or 0 for a false one."
            )
    return [meanings[cell] for cell in cells]


def read_text_pairs(source: str | Path, options: ReadOptions = NO_OPTIONS) -> TextPairs:
    """Read a table of `premise`, `hypothesis` and `label`. Neutral and contradiction both count as no entailment."""
    columns = ("premise", "hypothesis", "label")
    table = read_table(source, options, columns)
    for column in columns:
        table.require(column, "Pairs need the columns `premise`, `hypothesis` and `label`.")
    truth = truth_of(table, "entailment")
    if not (rows := [row for row, label in enumerate(truth) if label is not None]):
        raise InputError(f"{table.source} has no labelled pairs.")
    premises, hypotheses = (filled_texts(table, column, rows) for column in columns[:2])
    return TextPairs(premises, hypotheses, [bool(truth[row]) for row in rows])
