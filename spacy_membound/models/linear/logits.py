"""The TF-IDF layer as a thinc model over `Doc`s."""

from collections.abc import Callable

from spacy.tokens import Doc
from thinc.api import Model
from thinc.types import Floats2d

from ...errors import ConfigError
from ...optim.gradients import Gradients
from ...tokens.document import DocTokens
from .adagrad import step_rows
from .layer import TfidfLayer
from .ngrams import MAX_BUCKETS

DEFAULT_LENGTH = 1 << 18
MIN_LENGTH = 1 << 4


def tfidf_logits(
    *, exclusive: bool, ngram_size: int, length: int | str, rank: int | str, nO: int | None
) -> Model[list[Doc], Floats2d]:
    """A `length` or `rank` that is still "auto" gives a dense table of the default length."""
    layer = TfidfLayer(
        length=check_length(length),
        ngram_size=_check_count("ngram_size", ngram_size, least=1),
        rank=check_rank(rank),
        exclusive=exclusive,
    )
    names = ["idf", "W", "codes", "b"] if layer.rank else ["idf", "W"]
    return Model(
        "tfidf_logits",
        forward,
        init=init,
        dims={"nO": nO},
        params=dict.fromkeys(names),
        attrs={"array_layer": layer, "fit_corpus": layer.fit_corpus, "sparse_step": step_rows},
    )


def forward(model: Model, docs: list[Doc], is_train: bool) -> tuple[Floats2d, Callable]:
    tokens = [DocTokens(doc) for doc in docs]
    Y, add_gradient = model.attrs["array_layer"].forward(model, tokens, is_train)

    def backprop(dY: Floats2d) -> list[Doc]:
        gradients = Gradients()
        add_gradient(dY, gradients)
        gradients.commit()
        return []

    return Y, backprop


def init(model: Model, X: list[Doc] | None = None, Y: Floats2d | None = None) -> None:
    if Y is not None and model.has_dim("nO") is None:
        model.set_dim("nO", Y.shape[1])
    model.attrs["array_layer"].allocate(model)


def check_length(length: int | str) -> int:
    if length == "auto":
        return DEFAULT_LENGTH
    if type(length) is int and MIN_LENGTH <= length <= MAX_BUCKETS and length.bit_count() == 1:
        return length
    raise ConfigError(
        f"The linear model's length is {length!r}.",
        f'Use "auto", or a power of two from {MIN_LENGTH} to {MAX_BUCKETS}, '
        f"such as {DEFAULT_LENGTH}.",
    )


def check_rank(rank: int | str) -> int:
    return 0 if rank == "auto" else _check_count("rank", rank, least=0)


def _check_count(setting: str, value: int | str, *, least: int) -> int:
    if type(value) is int and value >= least:
        return value
    raise ConfigError(
        f"The linear model's {setting} is {value!r}.", f"Use a whole number, at least {least}."
    )
