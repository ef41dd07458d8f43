"""What `tune` leaves with a classifier: a correction of its scores, and thresholds."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy
from numpy.typing import NDArray

from ..errors import ConfigError
from .classifiers import is_exclusive

CFG_KEY = "membound_calibration"
VERSION = 1
# A float32 score that is closer than this to 0 or to 1 has been rounded there.
_NEAR_0, _NEAR_1 = 1e-37, 2.0**-25

Doubles = NDArray[numpy.float64]


@dataclass(frozen=True)
class Calibration:
    """Exclusive labels get `softmax(scale * log(scores))`, of which the share `noise` is then
    spread evenly, for the mistakes that no score foretells. Both keep the labels' order.

    Others get `sigmoid(scale * logit(score) + rivalry * log(P(any label)) + bias)`. `rivalry` is
    negative where documents seldom go without a label: the best of several low scores then rises.

    `thresholds` has those of single labels, and `threshold` is shared by the rest.
    """

    exclusive: bool = True
    scale: float = 1.0
    noise: float = 0.0
    rivalry: float = 0.0
    bias: float = 0.0
    threshold: float | None = None
    thresholds: dict[str, float] = field(default_factory=dict)

    @classmethod
    def of(cls, textcat: Any) -> "Calibration":
        """One that changes nothing, unless the classifier has been tuned. It is kept in the
        component's own settings, so it goes wherever the component is saved or sourced."""
        saved = dict(textcat.cfg.get(CFG_KEY, {"version": VERSION}))
        if (version := saved.pop("version", None)) != VERSION:
            raise ConfigError(
                f'The calibration of "{textcat.name}" has format {version}, not {VERSION}.',
                "Use the version of spacy-membound that tuned it.",
            )
        return cls(**saved)

    def record(self, textcat: Any) -> None:
        textcat.cfg[CFG_KEY] = {"version": VERSION, **asdict(self)}

    @staticmethod
    def forget(textcat: Any) -> bool:
        """For a classifier whose weights change. Returns whether it had been tuned."""
        return textcat.cfg.pop(CFG_KEY, None) is not None

    @property
    def changes_scores(self) -> bool:
        return (self.scale, self.noise, self.rivalry, self.bias) != (1, 0, 0, 0)

    def apply(self, scores: NDArray[numpy.float32]) -> NDArray[numpy.float32]:
        """Correct the scores of whole documents, (n_docs, n_labels)."""
        if not self.changes_scores:
            return scores
        if self.exclusive:
            P = softmax(self.scale * log_scores(scores))
            return (P + self.noise * (1 / P.shape[1] - P)).astype(numpy.float32)
        Z = self.scale * logits(scores) + self.rivalry * log_any(scores) + self.bias
        return sigmoid(Z).astype(numpy.float32)

    def thresholds_for(self, labels: Sequence[str], default: float) -> Doubles:
        """In float64, as stock compares: a float32 threshold may round past a score."""
        shared = default if self.threshold is None else self.threshold
        return numpy.array([self.thresholds.get(label, shared) for label in labels], dtype=float)


def label_thresholds(textcat: Any, override: float | None = None) -> Doubles:
    """The score that each of a classifier's labels needs in order to be chosen."""
    if override is not None and not 0 <= override <= 1:
        raise ConfigError(f"threshold (--threshold) is {override}.", "Use 0 to 1.")
    if override is not None or is_exclusive(textcat):
        return numpy.full(len(textcat.labels), override or 0.0)
    own = textcat.cfg.get("threshold")
    return Calibration.of(textcat).thresholds_for(textcat.labels, 0.5 if own is None else own)


def log_scores(scores: NDArray[Any]) -> Doubles:
    return numpy.log(numpy.maximum(scores, _NEAR_0, dtype=float))


def logits(scores: NDArray[Any]) -> Doubles:
    P = scores.astype(float).clip(_NEAR_0, 1 - _NEAR_1)
    return numpy.log(P / (1 - P))


def log_any(scores: NDArray[Any]) -> Doubles:
    """The log of the chance that a document has a label, were they independent: (n_docs, 1)."""
    P = scores.astype(float).clip(_NEAR_0, 1 - _NEAR_1)
    return numpy.log(-numpy.expm1(numpy.log1p(-P).sum(axis=1, keepdims=True)))


def softmax(Z: Doubles) -> Doubles:
    Y = numpy.exp(Z - Z.max(axis=1, keepdims=True))
    return Y / Y.sum(axis=1, keepdims=True)


def sigmoid(Z: Doubles) -> Doubles:
    return 1 / (1 + numpy.exp(-numpy.maximum(Z, -700)))
