"""Sizes and durations, to and from the way people write them."""

import re

from .errors import ConfigError

KiB = 1 << 10
MiB = 1 << 20
GiB = 1 << 30

_SIZE = re.compile(r"(\d+(?:\.\d*)?|\.\d+)\s*(?:([kmgt])(i?))?(b?)", re.IGNORECASE)


def parse_bytes(size: str | int, *, setting: str = "max_memory") -> int:
    """Read "512MiB", "1.5 GB" or a number of bytes. GB is 10^9 and GiB is 2^30."""
    match = _SIZE.fullmatch(str(size).strip())
    if match:
        number, prefix, binary, _ = match.groups()
        power = "kmgt".index(prefix.lower()) + 1 if prefix else 0
        n_bytes = int(float(number) * (1024 if binary else 1000) ** power)
        # A small number without a unit is a unit forgotten.
        if n_bytes >= (1 if prefix else MiB):
            return n_bytes
    raise ConfigError(
        f"{setting} is {size!r}, which is not a size.",
        'Write it like "512MiB" or "4GB", or use "auto".',
    )


def format_bytes(n_bytes: float) -> str:
    if n_bytes >= 10 * GiB:
        return f"{n_bytes / GiB:,.1f} GiB"
    if n_bytes >= 10 * MiB:
        return f"{n_bytes / MiB:,.0f} MiB"
    if n_bytes >= MiB:
        return f"{n_bytes / MiB:.1f} MiB"
    return f"{n_bytes / KiB:.0f} KiB"


def format_duration(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    if hours:
        return f"{hours:,}h {minutes:02d}m"
    return f"{minutes}m {seconds:02d}s" if minutes else f"{seconds}s"


def count(n: int, noun: str) -> str:
    """ "1 row", "1,200 rows"."""
    return f"{n:,} {noun}" if n == 1 else f"{n:,} {noun}s"
