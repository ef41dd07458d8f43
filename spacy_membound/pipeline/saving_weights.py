"""A thinc model's file, written and read one block at a time.

The bytes are those of `Model.to_bytes`, which holds several copies of all the weights.
"""

import math
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, cast

import numpy
import srsly
from spacy.language import Language
from spacy.pipeline import TrainablePipe
from srsly.msgpack import Packer, Unpacker
from thinc.api import Model

from ..errors import ConfigError
from ..sparse_files import count_filled_bytes, read_raw, write_raw
from ..vectors.files import reading

# msgpack's markers for a byte string, and how many bytes then give its length.
_BINARY_HEADERS = {0xC4: 1, 0xC5: 2, 0xC6: 4}
_NIL = b"\xc0"


def plain_components(nlp: Language, exclude: list[str]) -> dict[str, TrainablePipe]:
    """The components whose folder is just what `TrainablePipe` writes: settings and a model."""
    return {
        name: component
        for name, component in nlp.components
        if name not in exclude
        and isinstance(component, TrainablePipe)
        and type(component).to_disk is TrainablePipe.to_disk
        and type(component).from_disk is TrainablePipe.from_disk
        and isinstance(component.model, Model)
    }


def write_model(model: Model, path: Path) -> None:
    """`model.to_disk(path)`. Blocks of zeros become holes in the file."""
    message = model.to_dict()
    packer = Packer()
    with path.open("wb") as file:
        file.write(packer.pack_map_header(len(message)))
        for key, value in message.items():
            file.write(srsly.msgpack_dumps(key))
            if key != "params":
                file.write(srsly.msgpack_dumps(value))
                continue
            file.write(packer.pack_array_header(len(value)))
            for params in value:
                file.write(packer.pack_map_header(len(params)))
                for name, array in params.items():
                    file.write(srsly.msgpack_dumps(name))
                    _write_array(file, array)


def _write_array(file: BinaryIO, array: Any) -> None:
    if array is None:
        file.write(_NIL)
        return
    if array.nbytes >= 1 << 32:
        raise ConfigError(
            f"A table of shape {array.shape} is over 4 GiB, more than spaCy's format can hold.",
            "Use a smaller table, such as a bag of words with a lower `length`.",
        )
    dtype = array.dtype.newbyteorder("<")
    fields = {b"nd": True, b"type": dtype.str, b"kind": b"", b"shape": array.shape, b"data": None}
    file.write(srsly.msgpack_dumps(fields).removesuffix(_NIL))
    marker, width = next(item for item in _BINARY_HEADERS.items() if array.nbytes < 256 ** item[1])
    file.write(bytes([marker]) + array.nbytes.to_bytes(width, "big"))
    write_raw(file, array.astype(dtype, copy=False))


@dataclass(frozen=True)
class _StoredArray:
    offset: int
    dtype: numpy.dtype
    shape: tuple[int, ...]

    def read(self, file: BinaryIO) -> Any:
        file.seek(self.offset)
        return read_raw(file, self.shape, self.dtype)


def read_model(model: Model, path: Path) -> None:
    """`model.from_disk(path)`. Each parameter's old value is freed before the new one is read."""
    with reading(path), path.open("rb") as file:
        message = _Outline(file).read()
    stored, message["params"] = message["params"], [{} for _ in message["params"]]
    try:
        model.from_dict(message)
    except (ValueError, AttributeError) as error:
        raise ConfigError(
            f"{path} doesn't fit the model that the config describes ({error}).",
            "Use the config.cfg that the pipeline was saved with.",
        ) from error
    with reading(path), path.open("rb") as file:
        for node, params in zip(model.walk(), stored):
            for name, array in params.items():
                if node.has_param(name):
                    node.set_param(name, node.ops.alloc1f(0))
                node.set_param(name, array and cast(Any, node.ops.asarray(array.read(file))))


def count_weight_bytes(path: Path) -> int:
    """The memory that `read_model` will take for this file, not counting blocks of zeros."""
    with reading(path), path.open("rb") as file:
        return count_filled_bytes(file)


class _Outline:
    """Reads a model's file, noting where each parameter is instead of loading it."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._size = os.fstat(file.fileno()).st_size
        self._move_to(0)

    def read(self) -> dict[str, Any]:
        message = {
            key: self._read_params() if key == "params" else self._unpacker.unpack()
            for key in self._keys()
        }
        if message.keys() != {"nodes", "attrs", "params", "shims"}:
            raise ValueError("it is not a thinc model")
        return message

    def _keys(self) -> Iterator[Any]:
        for _ in range(self._unpacker.read_map_header()):
            yield self._unpacker.unpack()

    def _read_params(self) -> list[dict[str, _StoredArray | None]]:
        return [
            {name: self._read_array() for name in self._keys()}
            for _ in range(self._unpacker.read_array_header())
        ]

    def _read_array(self) -> _StoredArray | None:
        if self._peek(1) == _NIL:
            return self._unpacker.unpack()
        fields = {
            key: self._skip_binary() if key == b"data" else self._unpacker.unpack()
            for key in self._keys()
        }
        offset, size = fields[b"data"]
        dtype, shape = numpy.dtype(fields[b"type"]), tuple(fields[b"shape"])
        if dtype.hasobject or size != math.prod(shape) * dtype.itemsize:
            raise ValueError(f"{size:,} bytes can't be an array of shape {shape}")
        return _StoredArray(offset, dtype, shape)

    def _skip_binary(self) -> tuple[int, int]:
        header = self._peek(5).ljust(5, b"\0")
        width = _BINARY_HEADERS[header[0]]
        size = int.from_bytes(header[1 : 1 + width], "big")
        offset = self._start + self._unpacker.tell() + 1 + width
        self._move_to(offset + size)
        return offset, size

    def _peek(self, size: int) -> bytes:
        self._move_to(self._start + self._unpacker.tell())
        data = self._file.read(size)
        self._file.seek(self._start)
        return data

    def _move_to(self, offset: int) -> None:
        self._start = self._file.seek(offset)
        limit = max(self._size, 4096)
        self._unpacker = Unpacker(self._file, read_size=4096, max_buffer_size=limit, raw=False)
