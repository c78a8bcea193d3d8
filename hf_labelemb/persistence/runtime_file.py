"""The file from which a model answers without torch: beside a saved `fast` model, and in a light export."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from zlib import crc32

import numpy as np
from safetensors import safe_open
from safetensors.numpy import save_file

from hf_labelemb.persistence.table_coding import decoded
from hf_labelemb.runtime.readers import CompiledReader, Reader
from hf_labelemb.runtime.spec import Spec

RUNTIME_FILE = "runtime.safetensors"
FORMAT = 1
WEIGHTS_FILE, BIGRAMS_KEY = "model.safetensors", "encoder.bigrams.weight"

Arrays = dict[str, np.ndarray]  # those of one task are named `task id/name`, and the shared ones just `name`


def checksum(path: Path) -> int:
    total = 0
    with path.open("rb") as file:
        while block := file.read(2**18):
            total = crc32(block, total)
    return total


@dataclass(frozen=True)
class RuntimeFile:
    """`sources` holds the checksums of the files that the arrays follow from. A light export has only its tokenizer."""

    spec: Spec
    arrays: Arrays
    sources: dict[str, int] = field(default_factory=dict)

    def write(self, folder: Path) -> None:
        # One key, because safetensors writes several in any order.
        about = json.dumps({"format": FORMAT, "sources": self.sources, "spec": self.spec.to_dict()})
        arrays = {name: np.ascontiguousarray(array) for name, array in self.arrays.items()}
        save_file(arrays, folder / RUNTIME_FILE, {"hf_labelemb": about})

    @classmethod
    def read(cls, folder: Path) -> "RuntimeFile":
        with safe_open(folder / RUNTIME_FILE, "np") as file:
            about = json.loads(file.metadata()["hf_labelemb"])
            if about["format"] != FORMAT:
                raise ValueError(f"it is in format {about['format']}, and this release reads format {FORMAT}")
            names = file.keys()
            return cls(Spec.from_dict(about["spec"]), {name: file.get_tensor(name) for name in names}, about["sources"])


class StoredReaders:
    """Makes the reader of each task from the arrays of a `RuntimeFile`."""

    def __init__(self, arrays: Arrays) -> None:
        self.arrays, self.tables = arrays, decoded(arrays)

    def __reduce__(self) -> tuple[Callable, tuple[Arrays]]:
        return type(self), (self.arrays,)  # a light export then travels as small as it is on disk

    def __call__(self, spec: Spec, task_id: int) -> Reader:
        named = {name.removeprefix(f"{task_id}/"): array for name, array in self.tables.items()}
        own = {name: array for name, array in named.items() if "/" not in name}
        if "graph" not in own:
            return CompiledReader(spec, task_id, own)
        from hf_labelemb.runtime.sessions import GraphScorer

        scorer = GraphScorer(own["graph"].tobytes(), own["batch_tokens"].item(), own["graph_weights"])
        return Reader(spec, task_id, own["anchors"], scorer)
