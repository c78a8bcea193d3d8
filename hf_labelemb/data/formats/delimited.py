"""CSV and TSV. pyarrow parses them, after a check for the stray quotes that it would silently merge rows over."""

import csv
import logging
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import clevercsv
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from hf_labelemb.data import limits
from hf_labelemb.data.formats.base import ArrowTable, table_of_rows
from hf_labelemb.data.formats.files import TextFile
from hf_labelemb.data.formats.header import count_expected, find_header
from hf_labelemb.models.errors import InputError

logger = logging.getLogger(__name__)

_DELIMITERS = ",;\t|"
_ONE_COLUMN = "\x1f"  # a delimiter that text does not hold


class _StrayQuoteError(Exception):
    """Holds the text from the quote on."""


@dataclass(frozen=True)
class _Dialect:
    delimiter: str
    quoted: bool

    def rows(self, text: str) -> Iterator[list[str]]:
        csv.field_size_limit(max(csv.field_size_limit(), 2 * limits.MAX_ROW_CHARACTERS))
        quoting = csv.QUOTE_MINIMAL if self.quoted else csv.QUOTE_NONE
        return csv.reader(_lines(text), delimiter=self.delimiter, quoting=quoting)  # type: ignore[arg-type]


def starts_with_header(text: TextFile, expected: Sequence[str]) -> bool:
    """Whether a file whose name says nothing is a table, and not lines of text such as `call, text, or write`."""
    cells = _rough_cells(next(_lines(text.start.lstrip()), ""), _DELIMITERS)
    return count_expected([cell for cell in cells if cell == cell.strip()], expected) > 0


def read_delimited(text: TextFile, delimiter: str | None, expected: Sequence[str]) -> Iterator[ArrowTable]:
    delimiter = delimiter and _checked(delimiter)
    lines = list(islice(_lines(text.start), limits.MAX_TITLE_ROWS + 1))
    header = find_header([_rough_cells(line, delimiter or _DELIMITERS) for line in lines], expected)
    if header is None:
        return
    delimiter = delimiter or _detect_delimiter(text.source, lines[header])
    if delimiter == _ONE_COLUMN and not count_expected(_rough_cells(lines[header], delimiter), expected):
        logger.warning(
            "Taking %r as the header of %s. If it is a text, add the header `text` above it.",
            lines[header].strip()[:60],
            text.source,
        )
    title_length = sum(map(len, lines[:header]))
    # Spreadsheets quote the cells of a TSV file; most programs write quotes as they come.
    dialect = _Dialect(delimiter, quoted=delimiter != "\t" or _quotes_are_sound(text, title_length, delimiter))

    names: list[str] = []
    number = header + 1
    try:
        for block in _whole_rows(text, title_length, dialect):
            if not names:
                names = next(dialect.rows(block))
                header_lines = 1 + sum(len(re.findall(r"\r\n?|\n", name)) for name in names)
                block = block[sum(map(len, islice(_lines(block), header_lines))) :]
                number += 1
            table, row_count = _parse(text.source, block, names, dialect, number)
            yield table
            number += row_count
    except _StrayQuoteError as error:
        raise InputError(
            f"{text.source}, row {number}: the quote that opens {str(error)[:60]!r} is not closed at the end of a cell "
            f"(of at most {limits.MAX_ROW_CHARACTERS:,} characters). "
            'Put the whole cell in quotes and write each quote inside it twice: "a ""good"" one".'
        ) from None


def _lines(text: str) -> Iterator[str]:
    return (match.group() for match in re.finditer(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+", text))


def _rough_cells(line: str, delimiters: str) -> list[str]:
    return re.split(f"[{re.escape(delimiters)}]", line.rstrip("\r\n").replace('"', ""))


def _checked(delimiter: str) -> str:
    delimiter = "\t" if delimiter.lower() in ("tab", "\\t") else delimiter
    if len(delimiter) != 1 or not delimiter.isascii() or delimiter in '"\r\n':
        raise InputError(f"--delimiter must be one character, such as ';', or the word tab; got {delimiter!r}.")
    return delimiter


def _detect_delimiter(source: str, header: str) -> str:
    # From the header alone: the rows hold free text and tags, full of commas and bars that mean nothing here.
    dialect = clevercsv.Detector().detect(header[:5000].strip("\r\n"), delimiters=_DELIMITERS)
    if dialect is None:
        raise InputError(f"{source}: cannot tell what separates the columns in {header[:80]!r}. Pass --delimiter.")
    return dialect.delimiter or _ONE_COLUMN


def _whole_rows(text: TextFile, title_length: int, dialect: _Dialect) -> Iterator[str]:
    """Blocks that end where a row ends. At a stray quote: the rows before it, then `_StrayQuoteError`."""
    edge = re.escape(dialect.delimiter) + r"\r\n"
    open_cell = r'"[^"]*+(?:""[^"]*+)*+'
    # A quote either opens a cell and is closed at that cell's end, or stands inside an unquoted cell: 5" nails.
    quote = rf'(?:(?<![^{edge}]){open_cell}"(?![^{edge}])|(?<=[^{edge}])")'
    sound_text = re.compile(rf'[^"]*+(?:{quote}[^"]*+)*+')
    sound_rows = re.compile(rf'(?:[^"\r\n]*+(?:{quote}[^"\r\n]*+)*+[\r\n])*+')

    pending = cell = ""
    for block in text.blocks():
        block, title_length = pending + block[title_length:], 0
        end = _match_length(sound_text, block) if dialect.quoted else len(block)
        cell = block[end:]
        if cell:
            end = _match_length(sound_rows, block)
        pending = block[end:]
        if end:
            yield block[:end]
        if cell and (len(cell) > limits.MAX_ROW_CHARACTERS or not re.fullmatch(open_cell, cell)):
            break
    if cell:
        raise _StrayQuoteError(cell)


def _match_length(pattern: re.Pattern[str], text: str) -> int:
    return match.end() if (match := pattern.match(text)) else 0


def _quotes_are_sound(text: TextFile, title_length: int, delimiter: str) -> bool:
    try:
        for _ in _whole_rows(text, title_length, _Dialect(delimiter, quoted=True)):
            pass
    except _StrayQuoteError:
        return False
    return True


def _parse(source: str, block: str, names: list[str], dialect: _Dialect, number: int) -> tuple[ArrowTable, int]:
    """The block's table, and how many rows of the file it covers."""
    data = b"\n" + block.encode()  # a line to skip, or pyarrow would take a leading U+FEFF for a byte order mark
    positions = [str(position) for position in range(len(names))]
    try:
        values = pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(column_names=positions, skip_rows=1, block_size=len(data) + 1, use_threads=False),
            pyarrow.csv.ParseOptions(
                delimiter=dialect.delimiter,
                quote_char='"' if dialect.quoted else False,
                newlines_in_values=True,
                ignore_empty_lines=False,
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(positions, pa.string()), check_utf8=False),
        )
    except pa.ArrowInvalid:
        return _parse_row_by_row(source, block, names, dialect, number)
    row_lengths = sum(pc.binary_length(column).to_numpy() for column in values.columns)
    if len(names) > 1 and not np.all(row_lengths):  # pyarrow reads a blank line as a row of blank cells
        return _parse_row_by_row(source, block, names, dialect, number)
    return ArrowTable(source, number + np.arange(len(values)), values.rename_columns(names)), len(values)


def _parse_row_by_row(
    source: str, block: str, names: list[str], dialect: _Dialect, first_number: int
) -> tuple[ArrowTable, int]:
    """For a block with blank lines, which are skipped, or ragged rows, which are named."""
    rows = list(dialect.rows(block))
    needed = max((position + 1 for position, name in enumerate(names) if name.strip()), default=0)
    kept, numbers = [], []
    for number, cells in enumerate(rows, first_number):
        if len(cells) <= 1 < len(names) and not "".join(cells).strip():
            continue
        if "".join(cells[len(names) :]).strip() or (len(cells) < needed and "".join(cells).strip()):
            raise InputError(
                f"{source}, row {number} has {len(cells)} cell(s) but the header has {len(names)}: "
                f"{dialect.delimiter.join(cells)[:80]!r}. Give each row a cell for every column and put quotes around "
                f"cells that hold {dialect.delimiter!r} or a line break. For another delimiter, pass --delimiter."
            )
        kept.append(cells + [""] * (len(names) - len(cells)))
        numbers.append(number)
    return table_of_rows(source, names, kept, numbers), len(rows)
