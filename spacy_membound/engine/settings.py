"""How the engine divides its work. The plan chooses these."""

from dataclasses import dataclass

from ..units import MiB


@dataclass(frozen=True)
class Settings:
    """None of these changes the result beyond float rounding. `keep_bytes` doesn't change a bit
    of it, and nor does `threads` outside PyTorch."""

    # Tokens in the core of one tile.
    tile_size: int = 512
    threads: int = 1
    # Activations kept for the backward pass. Most tiles beyond this are computed again.
    keep_bytes: int = 64 * MiB
