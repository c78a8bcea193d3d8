"""Finding the header below a title."""

from collections.abc import Sequence

from hf_labelemb.data.formats.base import column_key
from hf_labelemb.data.limits import MAX_TITLE_ROWS

_USUAL_COLUMNS = ("text", "label", "labels")


def count_expected(cells: Sequence[str], expected: Sequence[str]) -> int:
    wanted = {column_key(name) for name in (*expected, *_USUAL_COLUMNS)}
    return len(wanted.intersection(column_key(cell) for cell in cells if len(cell) < 200))


def find_header(rows: Sequence[Sequence[str]], expected: Sequence[str]) -> int | None:
    """The row that names most expected columns, or else the first one that is not blank."""
    header, most_matches, widest, previous_width = None, 0, 0, 0
    for position, cells in enumerate(rows[: MAX_TITLE_ROWS + 1]):
        width = sum(bool(cell.strip()) for cell in cells)
        matches = count_expected(cells, expected)
        # A data row may hold the word "text" too, so one match counts only below what looks like a title.
        plausible = matches > 1 or width > widest or not previous_width
        if (header is None and width) or (matches > most_matches and plausible):
            header, most_matches = position, matches
        widest, previous_width = max(widest, width), width
    return header
