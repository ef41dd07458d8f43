"""Notes and warnings for the person at the terminal.

Both go to standard error, so that a command's result can be piped.
"""

import sys

from wasabi import Printer

_printer = Printer(no_print=True, no_color=not sys.stderr.isatty(), line_max=10_000)


def say(text: str) -> None:
    print(_printer.info(text), file=sys.stderr, flush=True)


def warn(text: str) -> None:
    print(_printer.warn(text), file=sys.stderr, flush=True)


def fail(text: str) -> None:
    print(_printer.fail(text), file=sys.stderr, flush=True)
