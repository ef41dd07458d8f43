"""Smaller choices for a run that has less memory than its plan assumed."""

from dataclasses import replace
from typing import TypeVar

from ..units import MiB
from .choose import SMALLEST
from .parts import Choices

C = TypeVar("C", bound=Choices)
_SMALLEST_TILE = 32
_SMALLEST_BATCH = 256


def give_up_speed(choices: C) -> C:
    """One step down, in order of the speed that a byte buys. The result keeps every bit."""
    settings = choices.settings
    if choices.vector_cache_bytes > 8 * MiB:
        return replace(choices, vector_cache_bytes=choices.vector_cache_bytes // 2)
    if settings.keep_bytes:
        keep = settings.keep_bytes * 3 // 4 if settings.keep_bytes > 4 * MiB else 0
        return replace(choices, settings=replace(settings, keep_bytes=keep))
    if settings.threads > 1:
        return replace(choices, settings=replace(settings, threads=settings.threads - 1))
    return replace(choices, vector_cache_bytes=0, score_bytes=SMALLEST.score_bytes)


def halve_pieces(choices: C) -> C:
    """Smaller micro-batches and chunks, and smaller tiles once nothing else is left."""
    settings = choices.settings
    # What leaves the result the same to the bit goes first.
    if settings.keep_bytes or settings.threads > 1:
        settings = replace(settings, keep_bytes=0, threads=1)
    else:
        settings = replace(settings, tile_size=_halve(settings.tile_size, _SMALLEST_TILE))
    return replace(
        choices,
        settings=settings,
        update_tokens=_halve(choices.update_tokens, _SMALLEST_BATCH),
        predict_tokens=_halve(choices.predict_tokens, _SMALLEST_BATCH),
    )


def _halve(size: int, floor: int) -> int:
    return max(size // 2, min(size, floor))
