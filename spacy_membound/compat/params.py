"""Lets a thinc node hold a gradient in a compact form, until someone asks for the array."""

from typing import Any, Protocol

from thinc.api import Model
from thinc.backends import ParamServer


class Compact(Protocol):
    def pop_dense(self) -> Any:
        """The gradient as an array of the parameter's shape. Leaves zero behind."""

    def clear(self) -> None: ...


class CompactServer(ParamServer):
    """A parameter's gradient is its entry in `compact` plus thinc's own array, if any."""

    def __init__(self, server: ParamServer) -> None:
        super().__init__(server._params, server._grads)
        self.compact: dict[tuple[int, str], Compact] = {}

    def has_grad(self, model_id: int, name: str) -> bool:
        return (model_id, name) in self.compact or super().has_grad(model_id, name)

    def get_grad(self, model_id: int, name: str) -> Any:
        self._expand((model_id, name))
        return super().get_grad(model_id, name)

    def set_grad(self, model_id: int, name: str, value: Any) -> None:
        if (model_id, name) in self.compact:
            self.compact[model_id, name].clear()
        super().set_grad(model_id, name, value)

    def inc_grad(self, model_id: int, name: str, value: Any) -> None:
        self._expand((model_id, name))
        super().inc_grad(model_id, name, value)

    def _expand(self, key: tuple[int, str]) -> None:
        if key not in self.compact:
            return
        if key not in self._grads:
            self._grads[key] = self.compact[key].pop_dense()
        elif self.compact[key]:
            self._grads[key] += self.compact[key].pop_dense()


def has_proxy(node: Model) -> bool:
    """Whether another object, such as a remote server, must see the node's gradients."""
    return node._params.proxy is not None


def compact_gradients(node: Model) -> dict[tuple[int, str], Any]:
    """The node's compact gradients by (node id, parameter), to read and to write."""
    if not isinstance(node._params, CompactServer):
        node._params = CompactServer(node._params)
    return node._params.compact


def pop_array_gradient(node: Model, param: str) -> Any:
    """Remove and return thinc's own gradient array, or None."""
    return node._params._grads.pop((node.id, param), None)
