"""Gradients as they travel between processes: host arrays, without their zeros."""

import io
from collections.abc import Sequence
from typing import Any

import numpy
from numpy.typing import NDArray
from thinc.api import Model

from ..optim.gradients import Gradients
from ..sparse_files import is_dense, read_array, write_array

Arrays = dict[str, NDArray[Any]]


def pack(gradients: Gradients, models: Sequence[Model]) -> Arrays:
    """The engine sums a small table densely, which is faster. Here that becomes sparse too."""
    packed = {}
    for name, array in gradients.to_arrays(models).items():
        if name.endswith("/dense") and not is_dense(int(numpy.count_nonzero(array)), array.size):
            write_array(stream := io.BytesIO(), array)
            packed[f"{name}/shape"] = numpy.array(array.shape)
            packed[f"{name}/stream"] = numpy.frombuffer(stream.getbuffer(), "u4")
        else:
            packed[name] = array
    return packed


def add_packed(gradients: Gradients, models: Sequence[Model], packed: Arrays) -> None:
    """Add what `pack` gave for the same models, in this process or another."""
    arrays = dict(packed)
    for name in (name.removesuffix("/shape") for name in packed if name.endswith("/dense/shape")):
        arrays[name] = numpy.zeros(packed[f"{name}/shape"], dtype="float32")
        read_array(io.BytesIO(packed[f"{name}/stream"].data), arrays[name])
    gradients.add_arrays(models, arrays)


def count_bytes(packed: Arrays) -> int:
    return sum(array.nbytes for array in packed.values())
