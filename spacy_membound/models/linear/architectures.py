"""spacy-membound.TextCatLinear.v1"""

from spacy.tokens import Doc
from thinc.api import Model, chain
from thinc.types import Floats2d

from ..probabilities import probabilities
from .logits import tfidf_logits


def build_linear(
    exclusive_classes: bool,
    ngram_size: int = 2,
    length: int | str = "auto",
    rank: int | str = "auto",
    nO: int | None = None,
) -> Model[list[Doc], Floats2d]:
    """Logistic regression on unit-length TF-IDF vectors of hashed n-grams.

    length: the number of buckets, a power of two.
    rank: 0 for a weight per bucket and label, or how many weights a bucket has for all labels.
    """
    logits = tfidf_logits(
        exclusive=exclusive_classes, ngram_size=ngram_size, length=length, rank=rank, nO=nO
    )
    return classifier(logits, exclusive=exclusive_classes)


def classifier(
    logits: Model[list[Doc], Floats2d], *, exclusive: bool
) -> Model[list[Doc], Floats2d]:
    """Probabilities from `logits`, with the attributes that spaCy expects of a text classifier."""
    model: Model = chain(logits, probabilities(exclusive=exclusive))
    model.attrs["multi_label"] = not exclusive
    return model
