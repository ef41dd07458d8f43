"""Notes and warnings for the person at the terminal.

They go to standard error, so that a command's result can be piped.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_QUIET = ContextVar("quiet", default=False)


@contextmanager
def quiet() -> Iterator[None]:
    """Inside the block, show warnings but no notes."""
    token = _QUIET.set(True)
    try:
        yield
    finally:
        _QUIET.reset(token)


def _show(sign: str, text: str) -> None:
    print(sign, text, file=sys.stderr, flush=True)


def say(text: str) -> None:
    if not _QUIET.get():
        _show("ℹ", text)


def warn(text: str) -> None:
    _show("⚠", text)


def fail(text: str) -> None:
    _show("✘", text)
