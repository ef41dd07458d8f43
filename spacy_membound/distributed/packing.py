"""Gradients as they travel between processes: host arrays, without their zeros."""

from collections.abc import Sequence
from typing import Any

import numpy
from numpy.typing import NDArray
from thinc.api import Model

from ..optim.gradients import Gradients

Arrays = dict[str, NDArray[Any]]


def pack(gradients: Gradients, models: Sequence[Model]) -> Arrays:
    """The engine sums a small table densely, which is faster. Here that becomes sparse too."""
    packed = {}
    for name, array in gradients.to_arrays(models).items():
        if name.endswith("/dense") and 2 * numpy.count_nonzero(filled := array != 0) < array.size:
            places = numpy.flatnonzero(filled)
            packed[f"{name}/shape"] = numpy.array(array.shape)
            packed[f"{name}/places"] = places.astype(numpy.min_scalar_type(array.size))
            packed[f"{name}/nonzeros"] = array.take(places)
        else:
            packed[name] = array
    return packed


def add_packed(gradients: Gradients, models: Sequence[Model], packed: Arrays) -> None:
    """Add what `pack` gave for the same models, in this process or another."""
    arrays = dict(packed)
    for name in (name.removesuffix("/shape") for name in packed if name.endswith("/dense/shape")):
        arrays[name] = numpy.zeros(packed[f"{name}/shape"], dtype="float32")
        arrays[name].put(packed[f"{name}/places"], packed[f"{name}/nonzeros"])
    gradients.add_arrays(models, arrays)


def count_bytes(packed: Arrays) -> int:
    return sum(array.nbytes for array in packed.values())
