"""Parquet files, a few rows at a time. Needs pyarrow."""

from collections.abc import Iterator
from typing import IO, Any

from ..compat.optional import require
from ..errors import DataError
from ..units import MiB
from .columns import Columns, find_columns
from .faults import BadRecord, Fault
from .record import Record
from .rows import RowReader
from .source import Source

_MAX_BATCH_ROWS = 256
_SAMPLE_ROWS = 8


def read_parquet(chunks: Iterator[bytes] | None, source: Source) -> Iterator[Record | Fault]:
    """Reads `source.path` itself if `chunks` is None. Parquet's index is at its end, so a
    compressed file or a pipe, given as `chunks`, is first copied to a scratch file."""
    arrow = require("pyarrow", extra="parquet", purpose="Reading Parquet")
    parquet = require("pyarrow.parquet", extra="parquet", purpose="Reading Parquet")
    file: IO[bytes]
    with source.path.open("rb") if chunks is None else source.scratch() as file:
        for chunk in chunks or ():
            file.write(chunk)
        size = file.seek(0, 2) if chunks is None else source.position
        try:
            table = parquet.ParquetFile(
                file, buffer_size=MiB, pre_buffer=False, page_checksum_verification=True
            )
            yield from _records(table, size, source)
        except DataError:
            raise
        except (arrow.ArrowException, OSError, ValueError, OverflowError) as error:
            raise source.damaged("it is damaged or cut off, or is not Parquet") from error


def _records(table: Any, size: int, source: Source) -> Iterator[Record | Fault]:
    n_rows = table.metadata.num_rows
    if not n_rows:
        return
    schema = table.schema_arrow
    columns = _find_columns(table, source)
    # pyarrow gives a map as a list of pairs.
    maps = [name for name in columns.used if str(schema.field(name).type).startswith("map<")]
    reader = RowReader(source, "row")
    number = 0
    for group in range(table.num_row_groups):
        info = table.metadata.row_group(group)
        fitting = MiB * info.num_rows // max(info.total_byte_size, 1)
        batch_size = min(max(fitting, 1), _MAX_BATCH_ROWS)
        for batch in table.iter_batches(batch_size, [group], columns.used, use_threads=False):
            for row in batch.to_pylist():
                number += 1
                source.position = size * min(number, n_rows) // n_rows
                row.update({name: dict(row[name]) for name in maps if row[name] is not None})
                text = row[columns.text]
                if isinstance(text, str) and len(text) > source.max_record_bytes:
                    raise source.too_large(f"row {number}")
                try:
                    if record := reader.record(row, columns, number):
                        yield record
                except BadRecord as bad:
                    yield bad.at(f"{source.name}, row {number}")
    if number != n_rows:
        raise source.damaged(f"it promises {n_rows:,} rows but holds {number:,}")


def _find_columns(table: Any, source: Source) -> Columns:
    names = [name for name in table.schema_arrow.names if not name.startswith("__index_level_")]
    try:
        try:
            return find_columns(names, [], source.options, source.labelled)
        except BadRecord:
            # Only 0/1 columns are known by their values; others needn't be read at all.
            first = next(table.iter_batches(_SAMPLE_ROWS, use_threads=False), None)
            sample = [] if first is None else first.to_pylist()
            return find_columns(names, sample, source.options, source.labelled)
    except BadRecord as bad:
        raise bad.fatal(source.name) from None
