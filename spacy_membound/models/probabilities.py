"""The output layer: logits to probabilities, trained by cross-entropy."""

from collections.abc import Callable

from thinc.api import Model
from thinc.types import Floats2d


def probabilities(*, exclusive: bool) -> Model[Floats2d, Floats2d]:
    """Softmax or sigmoid. spaCy hands back scores minus truths, which is the cross-entropy's
    gradient for the logits already. Applying the Jacobian too, as thinc's activations do, would
    stall learning on confident mistakes."""
    return Model("probabilities", forward, attrs={"exclusive": exclusive, "rowwise": True})


def forward(model: Model, X: Floats2d, is_train: bool) -> tuple[Floats2d, Callable]:
    xp = model.ops.xp
    # The floor keeps probabilities, and their products, clear of slow denormal numbers.
    if model.attrs["exclusive"]:
        Y = xp.exp(xp.maximum(X - xp.max(X, axis=1, keepdims=True), -30))
        Y /= Y.sum(axis=1, keepdims=True)
    else:
        Y = 1 / (1 + xp.exp(-xp.maximum(X, -30)))
    return Y, lambda dY: dY
