"""Arrays back into a `Doc`, for code that needs one."""

from typing import Any

from spacy.tokens import Doc
from spacy.vocab import Vocab

from .document import Tokens
from .words import NORM, SPACY


def make_doc(tokens: Tokens, vocab: Vocab) -> Doc:
    """The `Doc` that the tokenizer made: the same words, spaces and norms."""
    n = len(tokens)
    array: Any = tokens.read([SPACY, NORM], 0, n)
    doc = Doc(vocab, words=tokens.words(0, n), spaces=array[:, 0].astype(bool).tolist())
    return doc.from_array([NORM], array[:, 1:].copy()) if n else doc
