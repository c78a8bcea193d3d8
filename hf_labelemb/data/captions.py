"""Tables of images and their captions."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from hf_labelemb.data.pairs import filled_texts
from hf_labelemb.data.tables import NO_OPTIONS, ReadOptions, Table, read_table
from hf_labelemb.data.texts import checked_texts
from hf_labelemb.models.errors import InputError


@dataclass(frozen=True)
class CaptionedImages:
    """Each image once, with its captions. `features` [I, F] stands in for the files where it is given."""

    images: list[str]  # paths from `folder`, or with `features` any names
    captions: list[list[str]]
    features: np.ndarray | None = None
    folder: Path = Path()
    where: Callable[[int], str] = "image {}".format

    @property
    def texts(self) -> list[str]:
        return [caption for own in self.captions for caption in own]

    @property
    def owners(self) -> np.ndarray:
        """The image of each of `texts`."""
        return np.repeat(np.arange(len(self.images)), [len(own) for own in self.captions])

    def only(self, image: str) -> "CaptionedImages":
        """One of these images, or else the file of that name, without captions."""
        if image not in self.images:
            return CaptionedImages([image], [[]], where=lambda _: "The query")
        row = self.images.index(image)
        features = None if self.features is None else self.features[[row]]
        return CaptionedImages([image], [[]], features, self.folder, lambda _: self.where(row))


def read_captions(
    source: str | Path, options: ReadOptions = NO_OPTIONS, features: Path | None = None, captioned: bool = True
) -> CaptionedImages:
    """Read `image`, `captions` and perhaps `features`. Rows of one image are merged.

    Args:
        features: a .npy file with a row for each row of the table.
        captioned: whether every image needs a caption.
    """
    table = read_table(source, options, ("image", "captions"))
    remedy = "Images need the columns `image` and `captions`."
    table.require("image", remedy)
    column = table.find("captions") or table.find("caption") or (table.require("captions", remedy) if captioned else "")
    if not len(table):
        raise InputError(f"{table.source} has no rows. It needs one for each image.")
    first_rows: dict[str, int] = {}
    captions: dict[str, list[str]] = {}
    cells = table.cells(column) if column else [""] * len(table)
    for row, (image, cell) in enumerate(zip(filled_texts(table, "image", range(len(table))), cells, strict=True)):
        own = [text for text in map(str, _as_list(cell)) if text.strip()]
        if captioned and not own:
            raise InputError(f"{table.where(row)}: the image {image!r} has no caption. Add one, or remove the row.")
        first_rows.setdefault(image, row)
        captions.setdefault(image, []).extend(checked_texts(own, lambda _, row=row: table.where(row)))  # type: ignore[misc]
    rows, given = list(first_rows.values()), _features(table, features)
    return CaptionedImages(
        list(captions),
        list(captions.values()),
        None if given is None else given[rows],
        Path(source).parent,
        lambda image: table.where(rows[image]),
    )


def _as_list(cell: str | list[str]) -> list:
    """A list, a list written as JSON, or else the cell's lines."""
    if isinstance(cell, list):
        return cell
    try:
        return json.loads(cell) if cell.lstrip().startswith("[") else cell.splitlines()
    except ValueError:
        return cell.splitlines()


def _features(table: Table, path: Path | None) -> np.ndarray | None:
    if path is None and not table.find("features"):
        return None
    try:
        rows = np.load(path, allow_pickle=False) if path else [_as_list(cell) for cell in table.cells("features")]
        features = np.asarray(rows, dtype=np.float32)
    except (ValueError, TypeError, EOFError):
        features = np.empty(0, np.float32)
    if features.ndim != 2 or len(features) != len(table) or not features.size:
        raise InputError(
            f"{path or f'The column `features` of {table.source}'} must hold a list of numbers for each of the "
            f"table's {len(table):,} rows, all of one length."
        )
    if len(bad := np.flatnonzero(~np.isfinite(features).all(1))):
        raise InputError(f"{table.where(bad[0])}: the features are not all finite numbers. Compute them again.")
    return features
