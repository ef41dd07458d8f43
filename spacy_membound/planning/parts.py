"""What a plan is made of: its choices, and the parts of memory that each phase holds."""

from dataclasses import dataclass

from ..engine.settings import Settings

INITIALIZE, TRAIN, EVALUATE, SAVE = PHASES = ("initialize", "train", "evaluate", "save")
RUNNING = (TRAIN, EVALUATE, SAVE)


@dataclass(frozen=True)
class Choices:
    """What the plan sets. Sizes of batches and chunks are in tokens."""

    settings: Settings
    # One micro-batch of the general path, and one chunk of prediction.
    update_tokens: int
    predict_tokens: int
    # The size that `batch_by_memory.v1` uses.
    batch_tokens: int
    vector_cache_bytes: int
    # Evaluation's scores go to disk beyond this.
    score_bytes: int


@dataclass(frozen=True)
class Part:
    """Memory that is held during `phases`. `remedy` says how to make it smaller."""

    name: str
    n_bytes: int
    phases: tuple[str, ...] = PHASES
    on_gpu: bool = False
    remedy: str = ""
    # Whether it grows with the longest document.
    untiled: bool = False


def peak(parts: list[Part], *, on_gpu: bool = False) -> int:
    return max(phase_bytes(parts, phase, on_gpu=on_gpu) for phase in PHASES)


def phase_bytes(parts: list[Part], phase: str, *, on_gpu: bool = False) -> int:
    return sum(part.n_bytes for part in parts if phase in part.phases and part.on_gpu == on_gpu)
