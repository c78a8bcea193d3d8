"""A folder for each label, with a file for each text."""

from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa

from hf_labelemb.data.formats.files import TextFile, open_unpacked
from hf_labelemb.data.texts import without_surrogates
from hf_labelemb.models.errors import InputError

_FILES_IN_A_CHUNK = 256
_TABLE_SUFFIXES = {".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".parquet", ".xlsx"}


def read_folder(folder: Path, encoding: str | None) -> Iterator[pa.Table]:
    """A row of `file`, `text` and `label` for each file that is not hidden. A file outside the folders has no label."""
    paths = [path for path in (*folder.glob("*"), *folder.glob("*/*")) if path.is_file()]
    found = sorted(path.relative_to(folder) for path in (*paths, *folder.glob("*/*/*")))  # the last, to be refused
    files = [path for path in found if not any(part.startswith(".") for part in path.parts)]
    for start in range(0, len(files), _FILES_IN_A_CHUNK):
        yield pa.Table.from_pylist([_row(folder, file, encoding) for file in files[start : start + _FILES_IN_A_CHUNK]])


def _row(folder: Path, file: Path, encoding: str | None) -> dict[str, str]:
    path = folder / file
    if len(file.parts) > 2:
        raise InputError(f"{path} lies too deep. Give the folder that has a folder for each label: {path.parents[1]}.")
    if _TABLE_SUFFIXES.intersection(map(str.lower, file.suffixes)):
        raise InputError(f"{path} is a table, but each file in a folder is read as one text. Give the file itself.")
    with open_unpacked(str(path), str(path)) as content:
        text = "".join(TextFile(str(path), content, encoding).lines()).replace("\r\n", "\n").strip()
    name = without_surrogates(file.as_posix())
    return {"file": name, "text": text, "label": name.rpartition("/")[0]}
