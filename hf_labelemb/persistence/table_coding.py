"""Storing tables of vectors in few bytes, as an image codec does: round to a common step, then compress.

Rows and columns that hold little round to zeros, and then take almost no room. So the bytes go to what training moved.
"""

import zlib

import numpy as np

_LEVELS = 127
_COARSER = 1.2
_PARTS = ("codes", "steps", "kept")


def _encoded(table: np.ndarray, step: float) -> dict[str, np.ndarray]:
    """A row too long for eight bits at this `step` gets a larger step of its own."""
    peaks = np.abs(table).max(1, initial=0)
    kept = peaks > step / 2
    steps = np.maximum(step, peaks[kept] / _LEVELS).astype(np.float32)
    codes = np.rint(table[kept] / steps[:, None]).astype(np.int8)
    parts = codes.T.tobytes(), steps.tobytes(), kept.tobytes()  # by column, so that a weak one is a run of zeros
    packed = {"shape": np.array(table.shape)}
    for name, part in zip(_PARTS, parts, strict=True):
        packer = zlib.compressobj(strategy=zlib.Z_RLE)  # rounded vectors repeat nothing longer than runs
        packed[name] = np.frombuffer(packer.compress(part) + packer.flush(), np.uint8)
    return packed


def encoded(tables: dict[str, np.ndarray], budget: int) -> dict[str, np.ndarray]:
    """Tables whose rows add up to one vector, at the finest common step that fits `budget` bytes."""
    step = max(float(np.median(np.abs(table).max(1, initial=0))) for table in tables.values()) / _LEVELS or 1e-6
    while True:
        parts = {f"{name}:{key}": part for name in tables for key, part in _encoded(tables[name], step).items()}
        if sum(part.nbytes for part in parts.values()) <= budget:
            return parts
        step *= _COARSER


def decoded(arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """`arrays` with the parts that `encoded` made turned back into tables."""
    tables = {name: array for name, array in arrays.items() if ":" not in name}
    for name in (key.removesuffix(":shape") for key in arrays if key.endswith(":shape")):
        codes, steps, kept = (zlib.decompress(arrays[f"{name}:{part}"].data) for part in _PARTS)
        table = tables[name] = np.zeros(arrays[f"{name}:shape"], np.float32)
        row_steps = np.frombuffer(steps, np.float32)[:, None]
        rows = np.frombuffer(codes, np.int8).reshape(table.shape[1], len(row_steps)).T.copy()
        table[np.frombuffer(kept, bool)] = rows * row_steps
    return tables
