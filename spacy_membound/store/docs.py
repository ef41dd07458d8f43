"""Arrays back into a `Doc`, for code that needs one."""

import numpy
from spacy.tokens import Doc
from spacy.vocab import Vocab

from .tokens import Tokens
from .words import NORM, SPACY


def make_doc(tokens: Tokens, vocab: Vocab) -> Doc:
    """The `Doc` that the tokenizer made: the same words, spaces and norms."""
    n = len(tokens)
    array = tokens.read([SPACY, NORM], 0, n)
    doc = Doc(vocab, words=tokens.words(0, n), spaces=array[:, 0].astype(bool).tolist())
    for i in numpy.flatnonzero(doc.to_array(NORM) != array[:, 1]).tolist():
        doc[i].norm = int(array[i, 1])
    return doc
