"""The output layer: logits to probabilities, trained by cross-entropy."""

from collections.abc import Callable
from typing import Any

from thinc.api import Model
from thinc.types import Floats2d


def probabilities(*, exclusive: bool) -> Model[Floats2d, Floats2d]:
    """Softmax or sigmoid. spaCy hands back scores minus truths, which is the cross-entropy's
    gradient for the logits already. Applying the Jacobian too, as thinc's activations do, would
    stall learning on confident mistakes."""
    return Model("probabilities", forward, attrs={"exclusive": exclusive, "rowwise": True})


def forward(model: Model, X: Floats2d, is_train: bool) -> tuple[Floats2d, Callable]:
    return activate(model.ops.xp, X, exclusive=model.attrs["exclusive"]), lambda dY: dY


def activate(xp: Any, X: Floats2d, *, exclusive: bool) -> Floats2d:
    # The floor keeps probabilities, and their products, clear of slow denormal numbers.
    if not exclusive:
        return 1 / (1 + xp.exp(-xp.maximum(X, -30)))
    Y = xp.exp(xp.maximum(X - xp.max(X, axis=1, keepdims=True), -30))
    Y /= Y.sum(axis=1, keepdims=True)
    return Y
