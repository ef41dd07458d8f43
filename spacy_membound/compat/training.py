"""The private parts of spaCy and thinc that a training loop needs."""

from typing import Any

from spacy.cli._util import show_validation_error
from spacy.language import Language
from thinc.api import PyTorchShim, Shim

__all__ = ["link_components", "show_validation_error", "torch_module"]


def link_components(nlp: Language) -> None:
    nlp._link_components()


def torch_module(shim: Shim) -> Any:
    """The PyTorch module that `shim` wraps, or None if it wraps something else."""
    return shim._model if isinstance(shim, PyTorchShim) else None
