"""Data sets on the Hugging Face Hub."""

import logging
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa

from hf_labelemb.data.formats.base import CHUNK_ROWS, ReadOptions, Table, numbered
from hf_labelemb.models.errors import InputError

logger = logging.getLogger(__name__)

_ID = re.compile(r"(?P<prefix>hf://datasets/)?(?P<id>(?P<owner>\w[\w.-]*)/[\w.-]+)(:(?P<split>.+))?", re.ASCII)
_FILE_SUFFIX = re.compile(r"\.([a-z][a-z0-9]*)?$", re.IGNORECASE)


def hub_dataset(source: str) -> tuple[str, str | None] | None:
    """The id and split in `owner/name[:split]`; None for whatever could be a file, or a file's mistyped name."""
    match = _ID.fullmatch(source)
    if not match or (not match["prefix"] and (_FILE_SUFFIX.search(match["id"]) or Path(match["owner"]).exists())):
        return None
    return match["id"], match["split"]


def read_hub(dataset_id: str, split: str | None, options: ReadOptions) -> Iterator[Table]:
    import datasets  # takes seconds, and most runs read files

    split = split or options.split or "train"
    try:
        dataset = datasets.load_dataset(dataset_id, options.dataset_config, split=split)
    except Exception as error:  # a missing, gated or unreachable data set each raise a type of their own
        raise InputError(
            f"{dataset_id} is not a file here, and split {split!r} of it did not load from the Hugging Face Hub: "
            f"{str(error).strip()}\nCheck the name, --dataset-config, --split and the network."
        ) from error
    logger.info("Reading split %r of %s.", split, dataset_id)

    as_arrow = dataset.with_format("arrow")
    batches = (as_arrow[start : start + CHUNK_ROWS] for start in range(0, max(len(dataset), 1), CHUNK_ROWS))
    named = ({name: _with_names(batch[name], kind) for name, kind in dataset.features.items()} for batch in batches)
    return numbered(f"{dataset_id}:{split}", map(pa.table, named))


def _with_names(column: pa.ChunkedArray, feature: Any) -> pa.ChunkedArray | pa.Array:
    """Turn a ClassLabel's numbers into its names. Test splits mark a hidden label with -1."""
    class_names = getattr(getattr(feature, "feature", feature), "names", None)
    if class_names is None:
        return column
    names = dict(enumerate(class_names))
    if pa.types.is_integer(column.type):
        return pa.array(list(map(names.get, column.to_pylist())), pa.string())
    return pa.array([list(map(names.get, row or [])) for row in column.to_pylist()], pa.list_(pa.string()))
