"""The weights of a thinc model that the engine doesn't know, before or after initialisation."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

from thinc.api import Model

from ..compat.language import shim_parameters
from ..engine.costs import WeightTable, dense_table
from ..units import count

# The dimensions that count a table's rows are named so in thinc.
ROW_DIMS = ("nV", "length")
_REMEDIES = {
    "length": "Lower the bag of words' length, or use init-config --preset linear.",
    "nV": "Lower the embedding's rows or width.",
    None: "Lower the model's width or depth.",
}


@dataclass(frozen=True)
class Weights:
    """One parameter at its full size, of which training can change `live` floats. `rows` names
    the dimension that counts a table's rows."""

    layer: str
    size: int
    live: int
    rows: str | None


def allocated_bytes(model: Model) -> int:
    own = sum(
        node.get_param(name).nbytes
        for node in model.walk()
        for name in node.param_names
        if node.has_param(name)
    )
    return own + sum(4 * parameter.numel() for parameter in shim_parameters(model))


def declared_weights(model: Model, *, shims: bool = True) -> list[Weights]:
    """Each parameter as it is, or as large as its layer's dimensions say that it will be.
    A dimension that only the data can give, such as a tagger's labels, counts as one.
    `shims` adds those of the PyTorch modules inside it."""
    found = [Weights("", p.numel(), p.numel(), None) for p in shim_parameters(model) if shims]
    for node in model.walk():
        dims = {name: node.maybe_get_dim(name) or 1 for name in node.dim_names}
        for name in node.param_names:
            # thinc names biases and gains so. They have one value for each output.
            is_vector = name in ("b", "G", "pad")
            size = dims.get("nO", 1) * dims.get("nP", 1) if is_vector else math.prod(dims.values())
            if node.has_param(name):
                size = node.get_param(name).size
            rows = None if is_vector else next((dim for dim in ROW_DIMS if dim in dims), None)
            found.append(Weights(node.name, size, size, rows))
    return found


def group_weights(weights: Iterable[Weights], n_labels: int) -> tuple[WeightTable, ...]:
    """Each kind of table by its layer's name, and the other weights together."""
    groups: dict[tuple[str, str | None], list[Weights]] = {}
    for part in weights:
        name = f"{part.layer} table" if part.rows else "layers"
        if part.rows == "length":
            name = f"bag-of-words table of {count(n_labels, 'label')}"
        groups.setdefault((name, part.rows), []).append(part)
    return tuple(
        replace(
            dense_table(name, sum(part.live for part in parts), _REMEDIES[rows]),
            n_weights=sum(part.size for part in parts),
            # spaCy keeps its bag of words off the GPU.
            on_host=rows == "length",
        )
        for (name, rows), parts in groups.items()
    )
