"""Notes and warnings for the person at the terminal.

They go to standard error, so that a command's result can be piped.
"""

import sys


def _show(sign: str, text: str) -> None:
    print(sign, text, file=sys.stderr, flush=True)


def say(text: str) -> None:
    _show("ℹ", text)


def warn(text: str) -> None:
    _show("⚠", text)


def fail(text: str) -> None:
    _show("✘", text)
