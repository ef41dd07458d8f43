"""Helpers from spaCy's own command line."""

import sys

from spacy.cli._util import parse_config_overrides, setup_gpu

__all__ = ["is_stock_train", "parse_config_overrides", "setup_gpu"]


def is_stock_train() -> bool:
    """Whether this process is `spacy train`. spaCy has no hook for that command's end, and a
    pipeline can't otherwise tell it from a program that only calls `initialize`."""
    return sys.argv[1:2] == ["train"]
