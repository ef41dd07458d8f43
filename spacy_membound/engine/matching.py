"""Reads a thinc graph layer by layer, and says where it departs from what is expected."""

from collections.abc import Mapping
from typing import Any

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


def find_upstream(listener: Any, earlier: Mapping[str, Any], cls: type, noun: str) -> str:
    """Stock trains with the component that a listener names, but predicts from what the last one
    of its class wrote to the `Doc`. The engine needs those to be the same one."""
    encoders = [name for name, pipe in earlier.items() if isinstance(pipe, cls)]
    named = [name for name in encoders if listener.upstream_name in ("*", name)]
    if not named:
        raise Unknown(f"it listens to a {noun} component that doesn't run before it")
    if named != encoders[-1:]:
        raise Unknown(f"more than one {noun} component writes the vectors that it listens to")
    if type(earlier[named[0]]) is not cls:
        raise Unknown(f"it listens to '{named[0]}', which is not the stock {noun} component")
    return named[0]


def attr_id(name: str | int) -> int:
    attr = intify_attr(name)
    if attr is None:
        raise Unknown(f"it reads the unknown token attribute '{name}'")
    return int(attr)
