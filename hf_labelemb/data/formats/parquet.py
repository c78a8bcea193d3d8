"""Parquet files."""

import io
from collections.abc import Iterator
from typing import IO

import pyarrow as pa
import pyarrow.parquet as pq

from hf_labelemb.data.formats.base import CHUNK_ROWS, Table, numbered
from hf_labelemb.data.limits import check_unpacked_size
from hf_labelemb.models.errors import InputError


def read_parquet(source: str, file: IO[bytes]) -> Iterator[Table]:
    size = file.seek(0, io.SEEK_END)
    try:
        # Buffered and not read ahead, so that a large row group is never in memory whole.
        parquet = pq.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
        groups = map(parquet.metadata.row_group, range(parquet.num_row_groups))
        check_unpacked_size(source, size, sum(group.total_byte_size for group in groups))
        batches = map(pa.table, parquet.iter_batches(CHUNK_ROWS, use_threads=False))
        yield from numbered(source, batches if parquet.metadata.num_rows else [parquet.schema_arrow.empty_table()])
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{source} is not a whole Parquet file ({error}). Copy or export it again.") from error
