"""Reads a thinc graph layer by layer, and says where it departs from what is expected."""

from spacy.attrs import intify_attr
from thinc.api import Model

from ..compat.graph import layer_kind


class Unknown(Exception):
    """The graph is not one that the engine computes. The message says why, for a user."""


def unknown_layer(node: Model) -> Unknown:
    name = node.name if len(node.name) <= 60 else node.name[:57] + "..."
    return Unknown(f"the engine can't tile the layer '{name}' where this model has it")


def flatten(node: Model) -> list[Model]:
    """The layers that a node runs one after another, without the wrappers around them."""
    if "array_layer" not in node.attrs:
        kind = layer_kind(node)
        if kind in ("chain", "resizable"):
            return [inner for child in node.layers for inner in flatten(child)]
        if kind == "noop":
            return []
    return [node]


class Layers:
    """A sequence of layers, consumed from the front."""

    def __init__(self, node: Model) -> None:
        self.rest = flatten(node)

    def peek(self) -> str | None:
        return layer_kind(self.rest[0]) if self.rest else None

    def take(self, *kinds: str) -> Model:
        if not self.rest:
            raise Unknown(f"the engine expects a {kinds[0]} layer where the model has none")
        if self.peek() not in kinds:
            raise unknown_layer(self.rest[0])
        return self.rest.pop(0)

    def finish(self) -> None:
        if self.rest:
            raise unknown_layer(self.rest[0])


def attr_id(name: str | int) -> int:
    attr = intify_attr(name)
    if attr is None:
        raise Unknown(f"it reads the unknown token attribute '{name}'")
    return int(attr)
