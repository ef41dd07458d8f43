"""The private parts of spaCy and thinc that a training loop needs."""

from typing import Any

from spacy.language import Language
from thinc.api import PyTorchShim, Shim


def link_components(nlp: Language) -> None:
    nlp._link_components()


def torch_module(shim: Shim) -> Any:
    """The PyTorch module that `shim` wraps, or None if it wraps something else."""
    return shim._model if isinstance(shim, PyTorchShim) else None
