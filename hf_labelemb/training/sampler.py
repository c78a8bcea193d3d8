"""Batches that each come from one task."""

from collections.abc import Iterator, Sequence
from itertools import chain, count
from typing import Literal, get_args

import numpy as np

from hf_labelemb.models.errors import InputError, quoted

Mixing = Literal["proportional", "uniform", "temperature"]
_BATCHES_SORTED_TOGETHER = 30


class MultiTaskBatchSampler:
    """Yields lists of row numbers, each list from one randomly chosen task.

    The order depends only on `seed` and the epoch, so every process sees the same one and a resumed run repeats it.

    Args:
        task_ids: each row's task.
        mixing: `proportional` shows every row once an epoch. `uniform` picks each task equally often, and
            `temperature` with probability proportional to rows ** (1 / temperature); both keep an epoch's length.
        lengths: each row's length. If given, a batch holds rows of like length, which wastes less padding.
    """

    def __init__(
        self,
        task_ids: Sequence[int] | np.ndarray,
        batch_size: int,
        mixing: Mixing = "proportional",
        temperature: float = 2.0,
        lengths: Sequence[int] | np.ndarray | None = None,
        seed: int = 0,
    ) -> None:
        if mixing not in get_args(Mixing):
            raise InputError(f"mixing must be one of {quoted(get_args(Mixing))}, not {mixing!r}.")
        if batch_size < 1 or temperature <= 0:
            raise InputError(f"batch_size and temperature must be positive, not {batch_size} and {temperature}.")
        tasks = np.asarray(task_ids)
        self.rows_by_task = [np.flatnonzero(tasks == task) for task in np.unique(tasks)]
        # Not named `batch_size`: accelerate would then top short batches up with rows of another task.
        self.rows_per_batch = batch_size
        self.lengths = None if lengths is None else np.asarray(lengths)
        self.mixing, self.temperature, self.seed, self.epoch = mixing, temperature, seed, 0
        self.batch_counts = [-(-len(rows) // batch_size) for rows in self.rows_by_task]

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def __len__(self) -> int:
        return sum(self.batch_counts)

    def __iter__(self) -> Iterator[list[int]]:
        random = np.random.default_rng([self.seed, self.epoch])
        streams = [self._endless_batches(rows, random) for rows in self.rows_by_task]
        return (next(streams[task]).tolist() for task in self._schedule(random))

    def _schedule(self, random: np.random.Generator) -> np.ndarray:
        if self.mixing == "proportional":
            return random.permutation(np.repeat(np.arange(len(self.batch_counts)), self.batch_counts))
        sizes = np.array([len(rows) for rows in self.rows_by_task])
        weights = (sizes / sizes.max()) ** (0 if self.mixing == "uniform" else 1 / self.temperature)
        return random.choice(len(sizes), len(self), p=weights / weights.sum())

    def _endless_batches(self, rows: np.ndarray, random: np.random.Generator) -> Iterator[np.ndarray]:
        return chain.from_iterable(self._one_pass(rows, random) for _ in count())

    def _one_pass(self, rows: np.ndarray, random: np.random.Generator) -> list[np.ndarray]:
        rows = random.permutation(rows)
        if self.lengths is not None:
            pools = np.arange(len(rows)) // (_BATCHES_SORTED_TOGETHER * self.rows_per_batch)
            rows = rows[np.lexsort((self.lengths[rows], pools))]
        # Even sizes: a last batch of one row would count as much as a full one.
        batches = np.array_split(rows, -(-len(rows) // self.rows_per_batch))
        return [batches[number] for number in random.permutation(len(batches))]
