"""Excel and OpenDocument workbooks."""

import io
import logging
import zipfile
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import IO

import python_calamine as calamine

from hf_labelemb.data.formats.base import CHUNK_ROWS, ReadOptions, Table, table_of_rows
from hf_labelemb.data.formats.header import count_expected, find_header, split_header
from hf_labelemb.data.limits import check_unpacked_size
from hf_labelemb.models.errors import InputError, quoted

logger = logging.getLogger(__name__)


def read_workbook(source: str, file: IO[bytes], options: ReadOptions, expected: Sequence[str]) -> Iterator[Table]:
    try:
        if zipfile.is_zipfile(file):
            unpacked = sum(member.file_size for member in zipfile.ZipFile(file).infolist())
            check_unpacked_size(source, file.seek(0, io.SEEK_END), unpacked)
        file.seek(0)
        with calamine.CalamineWorkbook.from_filelike(file) as workbook:
            sheets = {name: _rows(workbook, name) for name in _sheet_names(source, workbook, options.sheet)}
    except (calamine.CalamineError, zipfile.BadZipFile) as error:
        raise InputError(
            f"Cannot open {source} as a workbook ({error}). Save it again as xlsx or CSV, without a password; "
            "if it is a zip archive, unpack it."
        ) from error

    headers = {name: header for name, rows in sheets.items() if (header := find_header(rows, expected)) is not None}
    if not headers:
        return
    matches = {name: count_expected(sheets[name][header], expected) for name, header in headers.items()}
    best = [name for name in headers if matches[name] == max(matches.values())]
    if len(best) > 1:
        raise InputError(f"{source} has several sheets that could hold the data: {quoted(best)}. Choose with --sheet.")
    if len(headers) > 1:
        logger.info("Reading sheet %r of %s. Pass --sheet for another.", best[0], source)

    first = 0 if options.no_header else headers[best[0]]
    names, rows = split_header(enumerate(sheets[best[0]][first:], first + 1), options.no_header)
    yield table_of_rows(source, names)
    while chunk := list(islice(rows, CHUNK_ROWS)):
        yield table_of_rows(source, names, chunk)


def _sheet_names(source: str, workbook: calamine.CalamineWorkbook, sheet: str | None) -> list[str]:
    if sheet is None:
        shown = calamine.SheetTypeEnum.WorkSheet, calamine.SheetVisibleEnum.Visible
        return [found.name for found in workbook.sheets_metadata if (found.typ, found.visible) == shown]
    if names := [name for name in workbook.sheet_names if name.strip().casefold() == sheet.strip().casefold()]:
        return names
    raise InputError(f"{source} has no sheet {sheet!r}. Pass --sheet with one of {quoted(workbook.sheet_names)}.")


def _rows(workbook: calamine.CalamineWorkbook, name: str) -> list[list[str]]:
    """The sheet from its first row, so that row numbers are the ones people see, and from its first used column."""
    try:
        sheet = workbook.get_sheet_by_name(name, load_merged_cells=True)
        merged = sheet.merged_cell_ranges
    except calamine.MergedCellsNotSupported:
        sheet, merged = workbook.get_sheet_by_name(name, load_merged_cells=False), []
    rows = [[_text(cell) for cell in row] for row in sheet.to_python(skip_empty_area=False, preserve_errors=True)]
    for (top, left), (bottom, _) in merged:  # a label merged down several rows belongs to each of them
        for row in rows[top + 1 : bottom + 1]:
            row[left : left + 1] = rows[top][left : left + 1]
    return [row[sheet.start[1] :] for row in rows] if sheet.start else []


def _text(cell: object) -> str:
    if isinstance(cell, bool):
        return str(cell).upper()
    if isinstance(cell, float):
        return str(int(cell)) if cell.is_integer() else f"{cell:.15g}"  # the digits that a spreadsheet shows
    return cell.value if isinstance(cell, calamine.CellError) else str(cell)
