"""Finding the header below a title, and doing without one."""

from collections.abc import Iterator, Sequence
from itertools import chain

from hf_labelemb.data.formats.base import Row, Table, column_key
from hf_labelemb.data.limits import MAX_TITLE_ROWS
from hf_labelemb.models.errors import InputError, quoted

_USUAL_COLUMNS = ("text", "label", "labels")


def count_expected(cells: Sequence[str], expected: Sequence[str]) -> int:
    wanted = {column_key(name) for name in (*expected, *_USUAL_COLUMNS)}
    return len(wanted.intersection(column_key(cell) for cell in cells if len(cell) < 200))


def find_header(rows: Sequence[Sequence[str]], expected: Sequence[str] | None) -> int | None:
    """The row that names most expected columns, or else the first that is not blank, as when none is `expected`."""
    header, most_matches, widest, previous_width = None, 0, 0, 0
    for position, cells in enumerate(rows[: MAX_TITLE_ROWS + 1]):
        width = sum(bool(cell.strip()) for cell in cells)
        matches = 0 if expected is None else count_expected(cells, expected)
        # A data row may hold the word "text" too, so one match counts only below what looks like a title.
        plausible = matches > 1 or width > widest or not previous_width
        if (header is None and width) or (matches > most_matches and plausible):
            header, most_matches = position, matches
        widest, previous_width = max(widest, width), width
    return header


def split_header(rows: Iterator[Row], no_header: bool) -> tuple[list[str], Iterator[Row]]:
    """The names of the columns, and the rows of data. Without a header, the names are `1`, `2` and so on."""
    first = next(rows)
    names = [str(number + 1) for number in range(len(first[1]))] if no_header else first[1]
    return names, chain([first] * no_header, rows)


def refuse_missing_header(table: Table, text_column: str) -> None:
    """Raise if the names of `table` look like data: a header's names are short, and do not recur below it."""
    names = table.names
    if count_expected(names, ()) or "".join(names).isdecimal():
        return
    if any(name.count(" ") > 3 or name in table.cells(name) for name in names if name):
        raise InputError(
            f"{table.source} seems to have no header: it begins with {quoted(names):.200}. Pass --no-header "
            f"--text-column {names.index(max(names, key=len)) + 1}, and give any other column by its number too. "
            f"If that row is the header, it has no column {text_column!r}; name another with --text-column."
        )
