"""Fit a calibration by maximum likelihood, in a few passes over the dev scores."""

from collections.abc import Callable
from typing import Any

import numpy
from numpy.typing import NDArray

from .calibration import Calibration, log_any, log_scores, logits, sigmoid, softmax
from .score_table import POSITIVE, UNKNOWN, ScoreTable

# The classifier's own scores count as this many documents. So a small dev set moves them
# little, and one without a mistake doesn't drive them to 0 and 1.
_PRIOR_DOCS = 4
# Even where dev says that the scores are worthless, labels keep their order.
_LEAST_SCALE = 0.01
_MAX_PASSES = 40

Floats = NDArray[numpy.float64]
# The loss with its gradient and Hessian, from the parameters, scores, targets and known cells.
Loss = Callable[[Floats, NDArray[Any], Floats, NDArray[Any]], tuple[float, Floats, Floats]]


def fit_calibration(table: ScoreTable, *, exclusive: bool) -> Calibration:
    if exclusive:
        [scale] = _minimize(_softmax_loss, table, start=[1.0]).tolist()
        return Calibration(exclusive=True, scale=scale)
    scale, rivalry, bias = _minimize(_sigmoid_loss, table, start=[1.0, 0.0, 0.0]).tolist()
    return Calibration(exclusive=False, scale=scale, rivalry=rivalry, bias=bias)


def _minimize(loss_of: Loss, table: ScoreTable, start: list[float]) -> Floats:
    """Newton's method, halving any step that doesn't help. The first parameter is the scale."""
    trust = table.n_rows / (table.n_rows + _PRIOR_DOCS)
    # A slight pull toward the start settles the parameters that the data leaves open.
    pull = numpy.diag([1e-3, 1.0, 0.1][: len(start)])

    def measure(theta: Floats) -> tuple[float, Floats, Floats]:
        gradient = pull @ (theta - start)
        total = [gradient @ (theta - start) / 2, gradient, pull]
        for scores, gold in table.chunks():
            targets = trust * (gold == POSITIVE) + (1 - trust) * scores.astype(float)
            total = [a + b for a, b in zip(total, loss_of(theta, scores, targets, gold != UNKNOWN))]
        return total[0], total[1], total[2]

    theta = numpy.array(start)
    loss, gradient, hessian = measure(theta)
    step = _newton_step(theta[0], gradient, hessian)
    for _ in range(_MAX_PASSES):
        if step @ gradient < 1e-7 * table.n_rows:
            break
        trial = measure(theta - step)
        if trial[0] < loss:
            theta = theta - step
            loss, gradient, hessian = trial
            step = _newton_step(theta[0], gradient, hessian)
        else:
            step /= 2
    return theta


def _newton_step(scale: float, gradient: Floats, hessian: Floats) -> Floats:
    """Saturated scores have almost no curvature, so the scale's change is limited."""
    step = numpy.linalg.solve(hessian, gradient)
    step[0] = scale - numpy.clip(scale - step[0], max(scale / 4, _LEAST_SCALE), scale * 4)
    step[1:] = numpy.linalg.solve(hessian[1:, 1:], gradient[1:] - hessian[1:, 0] * step[0])
    return step


def _softmax_loss(
    theta: Floats, scores: NDArray[Any], targets: Floats, known: NDArray[Any]
) -> tuple[float, Floats, Floats]:
    X = log_scores(scores)
    P = softmax(theta[0] * X)
    mean = (P * X).sum(axis=1, keepdims=True)
    # From the best label's probability, which can't underflow.
    log_P = theta[0] * (X - X.max(axis=1, keepdims=True)) + numpy.log(P.max(axis=1, keepdims=True))
    gradient, curvature = (targets * (mean - X)).sum(), (P * (X - mean) ** 2).sum()
    return -(targets * log_P).sum(), numpy.array([gradient]), numpy.array([[curvature]])


def _sigmoid_loss(
    theta: Floats, scores: NDArray[Any], targets: Floats, known: NDArray[Any]
) -> tuple[float, Floats, Floats]:
    features = numpy.broadcast_arrays(logits(scores), log_any(scores), 1.0)
    X, Y = numpy.stack([feature[known] for feature in features]), targets[known]
    Z = theta @ X
    P = sigmoid(Z)
    return (numpy.logaddexp(0, Z) - Y * Z).sum(), X @ (P - Y), (X * (P * (1 - P))) @ X.T
