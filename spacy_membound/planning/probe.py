"""Cost an architecture that the engine doesn't know, by running a small copy of it."""

import json
import math
import random
import tracemalloc
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy
from spacy.tokens import Doc
from spacy.util import registry
from spacy.vectors import Vectors
from spacy.vocab import Vocab
from thinc.api import Model, set_dropout_rate, use_ops

from .weights import ROW_DIMS, Weights

# Tables are cut to this many rows.
_ROWS = 256
_TOKENS = 256


@dataclass(frozen=True)
class Probe:
    """Bytes of activations per token, when stock spaCy runs the model."""

    train_per_token: int
    predict_per_token: int
    weights: tuple[Weights, ...]


def probe(
    model_config: Mapping[str, Any], *, n_labels: int | None, vector_width: int
) -> Probe | None:
    """Measure a model that takes Docs; `n_labels` is None for an encoder. The result repeats,
    and no random state is disturbed. None if the model doesn't run on made-up text."""
    try:
        return _probe(json.dumps(model_config), n_labels, vector_width)
    except Exception:
        # It is anyone's code. If it is broken, training will say so in its own words.
        return None


@lru_cache(maxsize=32)
def _probe(block: str, n_labels: int | None, vector_width: int) -> Probe:
    with _same_random_states(), use_ops("numpy"):
        model, weights = _build(block, n_labels and 2, vector_width)
        if n_labels is not None:
            more = (_build(block, n, vector_width)[1] for n in (3, 4))
            weights = [_extrapolate(same, n_labels) for same in zip(weights, *more, strict=True)]
        short, long = (_make_doc(model, n, vector_width) for n in (_TOKENS, 2 * _TOKENS))
        set_dropout_rate(model, 0.1)
        # Gradients are allocated by the first backward pass, and are not activations.
        _peak(model, short, training=True)
        train, predict = (
            _round_up((_peak(model, long, training) - _peak(model, short, training)) / _TOKENS)
            for training in (True, False)
        )
    return Probe(train, predict, tuple(weights))


def _build(block: str, n_labels: int | None, vector_width: int) -> tuple[Model, list[Weights]]:
    """An initialised model with short tables, and its weights as they would be in full."""
    model: Model = registry.resolve({"model": json.loads(block)})["model"]
    cuts = {node.id: _cut_rows(node) for node in model.walk()}
    X = [_make_doc(model, 8, vector_width)]
    if n_labels is None:
        model.initialize(X=X)
    else:
        model.initialize(X=X, Y=model.ops.alloc2f(1, model.maybe_get_dim("nO") or n_labels))
    return model, [
        _full_weights(node, param, *cuts[node.id])
        for node in model.walk()
        for param in node.param_names
        if node.has_param(param)
    ]


def _extrapolate(known: tuple[Weights, ...], n_labels: int) -> Weights:
    """From 2, 3 and 4 labels. A layer between two sets of scores grows with their square."""
    steps = n_labels - 2

    def parabola(a: int, b: int, c: int) -> int:
        return a + steps * (b - a) + steps * (steps - 1) // 2 * (c - 2 * b + a)

    size, live = parabola(*(w.size for w in known)), parabola(*(w.live for w in known))
    return replace(known[0], size=size, live=live)


def _cut_rows(node: Model) -> tuple[str | None, int]:
    """Shrink a table before it is allocated. Returns its dimension's name and former value."""
    for name in ROW_DIMS:
        if node.param_names and (rows := node.maybe_get_dim(name)) and rows > _ROWS:
            node.set_dim(name, _ROWS, force=True)
            return name, rows
    return None, _ROWS


def _full_weights(node: Model, param: str, dim: str | None, rows: int) -> Weights:
    size = node.get_param(param).size
    if dim is None or param == "b":
        return Weights(node.name, size, size, None)
    size = size * rows // _ROWS
    # thinc's first SparseLinear only ever reaches the start of its table.
    live = rows + node.get_dim("nO") if node.attrs.get("v1_indexing") else size
    return Weights(node.name, size, live, dim)


def _make_doc(model: Model, n_tokens: int, vector_width: int) -> Doc:
    vocab = Vocab()
    if vector_width:
        vocab.vectors = Vectors(strings=vocab.strings, shape=(1, vector_width))
    doc = Doc(vocab, words=[f"w{i}" for i in range(n_tokens)])
    for node in model.walk():
        if hasattr(node, "upstream_name"):
            # A listener reads this when no encoder has sent it a batch.
            doc.tensor = numpy.zeros((n_tokens, node.get_dim("nO")), dtype="float32")
    return doc


def _peak(model: Model, doc: Doc, training: bool) -> int:
    """The bytes that one pass allocates at its height."""
    # tracemalloc counts other threads too, such as the one that samples memory.
    return sorted(_trace_pass(model, doc, training) for _ in range(5))[2]


def _trace_pass(model: Model, doc: Doc, training: bool) -> int:
    was_tracing = tracemalloc.is_tracing()
    tracemalloc.start()
    try:
        tracemalloc.reset_peak()
        before, _ = tracemalloc.get_traced_memory()
        Y, backprop = model([doc], is_train=training)
        if training:
            backprop(Y)
        return tracemalloc.get_traced_memory()[1] - before
    finally:
        if not was_tracing:
            tracemalloc.stop()


def _round_up(n_bytes: float) -> int:
    """To one of eight steps per doubling, so that stray allocations don't show."""
    return math.ceil(2 ** (math.ceil(8 * math.log2(max(n_bytes, 256))) / 8))


@contextmanager
def _same_random_states() -> Iterator[None]:
    python_state, numpy_state = random.getstate(), numpy.random.get_state()
    try:
        yield
    finally:
        random.setstate(python_state)
        numpy.random.set_state(numpy_state)
