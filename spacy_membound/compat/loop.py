"""What spaCy's own training loop asks of an example."""

import sys


def asked_by_stock_loop() -> bool:
    """Whether the caller was called from spaCy's training loop.

    The loop sorts each batch by `len(eg.predicted)` and has no other use for the `Doc`.
    Should a later spaCy move that code, it gets a real `Doc`: slower, but right.
    """
    return sys._getframe(2).f_globals.get("__name__") == "spacy.training.loop"
