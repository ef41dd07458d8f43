"""The global random states, as JSON."""

import random
import sys
from typing import Any

import numpy

RandomState = dict[str, Any]


def get_random_state() -> RandomState:
    name, keys, *rest = numpy.random.get_state()
    state = {"python": random.getstate(), "numpy": [name, numpy.asarray(keys).tolist(), *rest]}
    if "torch" in sys.modules:
        state["torch"] = sys.modules["torch"].get_rng_state().tolist()
    return state


def set_random_state(state: RandomState) -> None:
    version, keys, gauss = state["python"]
    random.setstate((version, tuple(keys), gauss))
    numpy.random.set_state(tuple(state["numpy"]))
    if "torch" in state and "torch" in sys.modules:
        torch = sys.modules["torch"]
        torch.set_rng_state(torch.tensor(state["torch"], dtype=torch.uint8))
