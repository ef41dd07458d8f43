"""spacy-membound.TextCatLinearCNN.v1"""

from spacy.tokens import Doc
from thinc.api import Linear, Model, add, chain, list2ragged, reduce_mean, zero_init
from thinc.types import Floats2d

from .linear.architectures import classifier
from .linear.logits import tfidf_logits


def build_linear_cnn(
    tok2vec: Model[list[Doc], list[Floats2d]],
    exclusive_classes: bool,
    ngram_size: int = 2,
    length: int | str = "auto",
    rank: int | str = "auto",
    nO: int | None = None,
) -> Model[list[Doc], Floats2d]:
    """The linear model's logits plus those of a pooled encoder, which start at zero.
    `tok2vec` is an encoder or a listener. The other settings are `build_linear`'s."""
    linear = tfidf_logits(
        exclusive=exclusive_classes, ngram_size=ngram_size, length=length, rank=rank, nO=nO
    )
    output = Linear(nO=nO, nI=tok2vec.maybe_get_dim("nO"), init_W=zero_init)
    encoded: Model = chain(tok2vec, list2ragged(), reduce_mean(), output)
    model = classifier(add(linear, encoded), exclusive=exclusive_classes)
    model.set_ref("tok2vec", tok2vec)
    return model
