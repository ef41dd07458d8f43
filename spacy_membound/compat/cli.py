"""Helpers from spaCy's own command line."""

from spacy.cli._util import parse_config_overrides, setup_gpu

__all__ = ["parse_config_overrides", "setup_gpu"]
