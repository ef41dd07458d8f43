"""The gradient of a PyTorch module, collected beside it so that a failed batch can be dropped."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from numpy.typing import NDArray
from thinc.api import Shim

from ..compat.torch_internals import loss_scale, module_of, scaler_of


class TorchGradient:
    """Under mixed precision the sums carry the loss scale until `commit`."""

    def __init__(self, shim: Shim) -> None:
        self.shim = shim
        self._parameters = dict(module_of(shim).named_parameters())
        self._sums: dict[str, Any] = {}

    def take_over(self) -> None:
        """Start from the module's own gradient, which saves holding two until `commit`."""
        scale = loss_scale(self.shim)
        for name, parameter in self._parameters.items():
            if parameter.grad is not None:
                self._sums[name] = parameter.grad if scale is None else parameter.grad.mul_(scale)
                parameter.grad = None

    @contextmanager
    def collecting(self) -> Iterator[None]:
        """In this block, autograd adds to these sums."""
        self._swap()
        try:
            yield
        finally:
            self._swap()

    def discard(self) -> None:
        self._sums = {}

    def commit(self) -> None:
        """Add the sums to the module's gradient. The scaler notes an overflow."""
        if self._sums:
            scaler_of(self.shim).unscale(list(self._sums.values()))
        for name, total in self._sums.items():
            parameter = self._parameters[name]
            parameter.grad = total if parameter.grad is None else parameter.grad.add_(total)
        self.discard()

    def to_arrays(self) -> dict[str, NDArray]:
        return {name: total.cpu().numpy() for name, total in self._sums.items()}

    def add_arrays(self, arrays: Mapping[str, NDArray]) -> None:
        for name, array in arrays.items():
            values = torch.tensor(array, device=self._parameters[name].device)
            self._sums[name] = self._sums[name].add_(values) if name in self._sums else values

    def _swap(self) -> None:
        theirs = {name: p.grad for name, p in self._parameters.items() if p.grad is not None}
        for name, parameter in self._parameters.items():
            parameter.grad = self._sums.get(name)
        self._sums = theirs
