"""What pyarrow will hold for a Parquet column. It decodes whole pages, and the file's index
doesn't give their sizes, so they are read from the pages' own headers."""

from typing import IO, Any

from .source import LARGE

_DICTIONARY_PAGE = 2
_MAX_DEPTH = 8


def column_bytes(file: IO[bytes], column: Any) -> int:
    """`column` is the metadata of one column in one row group."""
    if column.total_uncompressed_size <= LARGE:
        return 0
    start = column.dictionary_page_offset or column.data_page_offset
    position, dictionary, largest = start, (0, 0), (0, 0)
    while position < start + column.total_compressed_size:
        file.seek(position)
        header = _read_struct(file, 0)
        kind, sizes = header[1], (header[2], header[3])
        if min(sizes) < 0:
            raise ValueError("a page has a negative size")
        if kind == _DICTIONARY_PAGE:
            dictionary = sizes
        largest = max(largest, sizes) if kind != _DICTIONARY_PAGE else largest
        position = file.tell() + sizes[1]
    # A dictionary is copied out of its page, and the allocator keeps the pages' buffers.
    return dictionary[0] + sum(dictionary) + sum(largest)


def _read_struct(file: IO[bytes], depth: int) -> dict[int, int]:
    """The whole numbers of a struct in Thrift's compact protocol, by field."""
    numbers, field = {}, 0
    while byte := file.read(1)[0]:
        kind = byte & 15
        field = field + (byte >> 4) if byte >> 4 else _read_varint(file) >> 1
        if kind in (4, 5, 6):
            zigzag = _read_varint(file)
            numbers[field] = (zigzag >> 1) ^ -(zigzag & 1)
        elif kind == 8:
            file.seek(_read_varint(file), 1)
        elif kind == 12 and depth < _MAX_DEPTH:
            _read_struct(file, depth + 1)
        elif kind not in (1, 2):
            raise ValueError("not a page header")
    return numbers


def _read_varint(file: IO[bytes]) -> int:
    value = 0
    for shift in range(0, 70, 7):
        byte = file.read(1)[0]
        value |= (byte & 127) << shift
        if byte < 128:
            break
    return value
