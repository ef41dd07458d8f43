"""Small stock pipelines with random weights, and stock's answers for them."""

import random

import numpy
import spacy
from spacy.tokens import Doc
from spacy.training import Example
from spacy.vectors import Vectors
from thinc.api import fix_random_seed

from spacy_membound.engine.routing import compile_classifier
from spacy_membound.engine.settings import Settings
from spacy_membound.optim.gradients import Gradients
from spacy_membound.tokens.docs import DocDocuments

LABELS = ("a", "b", "c")
WORDS = [f"{stem}{i}" for stem in ("the", "Law", "U.S.", "9") for i in range(12)]
HEADS = ("ensemble", "attention", "reduce", "cnn", "bow1", "bow2", "bow3")


def encoder_config(width=12, depth=2, window=1, pieces=3, attrs=("ORTH", "SHAPE"), vectors=False):
    return {
        "@architectures": "spacy.Tok2Vec.v2",
        "embed": {
            "@architectures": "spacy.MultiHashEmbed.v2",
            "width": width,
            "attrs": list(attrs),
            "rows": [97, 31, 50, 20][: len(attrs)],
            "include_static_vectors": vectors,
        },
        "encode": {
            "@architectures": "spacy.MaxoutWindowEncoder.v2",
            "width": width,
            "depth": depth,
            "window_size": window,
            "maxout_pieces": pieces,
        },
    }


def head_config(head, tok2vec, exclusive, ngram_size):
    if head.startswith("bow"):
        return {
            "@architectures": f"spacy.TextCatBOW.v{head[-1]}",
            "exclusive_classes": exclusive,
            "ngram_size": ngram_size,
            "no_output_layer": False,
        } | ({"length": 256} if head == "bow3" else {})
    if head == "ensemble":
        linear = head_config("bow3", None, exclusive, ngram_size)
        name, rest = "TextCatEnsemble.v2", {"linear_model": linear}
    else:
        names = {"attention": "ParametricAttention.v1", "reduce": "Reduce.v1", "cnn": "CNN.v2"}
        name, rest = f"TextCat{names[head]}", {"exclusive_classes": exclusive}
    if head == "reduce":
        rest |= {f"use_reduce_{kind}": True for kind in ("first", "last", "max", "mean")}
    return {"@architectures": f"spacy.{name}", "tok2vec": tok2vec, **rest}


def build(head="ensemble", *, listener=False, exclusive=True, encoder=None, vectors=None, **shape):
    """An uninitialised pipeline, whose classifier is named "textcat"."""
    nlp = spacy.blank("xx")
    if vectors is not None:
        add_vectors(nlp, vectors)
    ngram_size = shape.pop("ngram_size", 1)
    tok2vec = encoder or encoder_config(vectors=vectors is not None, **shape)
    if listener:
        width = nlp.add_pipe("tok2vec", config={"model": tok2vec}).model.get_dim("nO")
        tok2vec = {"@architectures": "spacy.Tok2VecListener.v1", "width": width, "upstream": "*"}
    model = head_config(head, tok2vec, exclusive, ngram_size)
    factory = "textcat" if exclusive else "textcat_multilabel"
    nlp.add_pipe(factory, name="textcat", config={"model": model})
    return nlp


def add_vectors(nlp, mode):
    data = numpy.random.default_rng(0).normal(size=(30, 7)).astype("float32")
    if mode == "floret":
        options = {"mode": "floret", "minn": 2, "maxn": 3, "hash_count": 2}
    else:
        options = {"keys": [nlp.vocab.strings.add(word) for word in WORDS[:30]]}
    nlp.vocab.vectors = Vectors(strings=nlp.vocab.strings, data=data, **options)


def initialize(nlp, seed=0, randomise=True):
    """Output layers and biases start at zero, which would hide most mistakes."""
    fix_random_seed(seed)
    examples = make_examples(make_docs(nlp, [5, 6, 7]))
    for _, pipe in nlp.pipeline:
        pipe.initialize(lambda: examples, nlp=nlp)
    rng = numpy.random.default_rng(seed)
    for node, name in parameters(nlp) if randomise else ():
        weights = node.get_param(name)
        noise = (rng.random(weights.shape, dtype="float32") - 0.5) * 0.4
        weights += node.ops.asarray(noise * (0.2 if node.name == "sparse_linear" else 1))
    return nlp


def make(*args, **kwargs):
    return initialize(build(*args, **kwargs))


def make_docs(nlp, lengths, seed=0):
    rng = random.Random(seed)
    return [Doc(nlp.vocab, words=rng.choices(WORDS, k=length)) for length in lengths]


def truths(n):
    return numpy.eye(len(LABELS), dtype="float32")[numpy.arange(n) % len(LABELS)]


def make_examples(docs):
    rows = truths(len(docs)).tolist()
    return [
        Example.from_dict(doc, {"cats": dict(zip(LABELS, row))}) for doc, row in zip(docs, rows)
    ]


def parameters(nlp):
    nodes = [node for _, pipe in nlp.pipeline for node in pipe.model.walk()]
    return [(node, name) for node in nodes for name in node.param_names]


def pop_gradients(nlp):
    """Each parameter's gradient on the host, leaving zeros in the model."""
    gradients = []
    for node, name in parameters(nlp):
        if node.has_grad(name):
            gradients.append(node.ops.to_numpy(node.get_grad(name)).copy())
            node.get_grad(name).fill(0)
        else:
            gradients.append(numpy.zeros(node.get_param(name).shape, dtype="float32"))
    return gradients


def stock_scores(nlp, docs):
    for name, pipe in nlp.pipeline:
        if name != "textcat":
            pipe.set_annotations(docs, pipe.predict(docs))
    textcat = nlp.get_pipe("textcat")
    return textcat.model.ops.to_numpy(textcat.predict(docs))


def stock_gradients(nlp, docs, **options):
    losses = nlp.update(make_examples(docs), sgd=False, drop=0.0, **options)
    return pop_gradients(nlp), losses.get("tok2vec")


def engine_scores(nlp, docs, **settings):
    engine = compile_classifier(nlp, "textcat").engine
    return engine.model.ops.to_numpy(engine.predict(as_documents(docs), Settings(**settings)))


def as_documents(docs):
    return DocDocuments(docs) if isinstance(docs, list) else docs


def collect(
    nlp, docs, *, first=0, dropout=0.0, seed=0, train_encoder=True, pooled=None, **settings
):
    """Uncommitted gradients and the loss, for the documents of a batch from index `first` on."""
    engine, gradients = compile_classifier(nlp, "textcat").engine, Gradients()
    gold = engine.model.ops.xp.asarray(truths(first + len(docs))[first:])
    loss = engine.backprop(
        as_documents(docs),
        lambda start, scores: scores - gold[start : start + len(scores)],
        settings=Settings(**settings),
        dropout=dropout,
        seed=seed,
        keys=range(first, first + len(docs)),
        gradients=gradients,
        train_encoder=train_encoder,
        pooled=pooled,
    )
    return gradients, loss


def engine_gradients(nlp, docs, **options):
    gradients, loss = collect(nlp, docs, **options)
    gradients.commit()
    return pop_gradients(nlp), loss


def assert_close(actual, expected, tolerance=1e-4):
    """Equal within rounding, which is relative to the largest value of each array."""
    assert len(actual) == len(expected)
    for i, (ours, theirs) in enumerate(zip(actual, expected)):
        assert ours.dtype == theirs.dtype and ours.shape == theirs.shape
        error = abs(ours - theirs).max()
        assert error <= tolerance * abs(theirs).max() + 1e-6, f"array {i}, {ours.shape}"


def assert_identical(actual, expected):
    assert len(actual) == len(expected)
    assert all(ours.tobytes() == theirs.tobytes() for ours, theirs in zip(actual, expected))


def assert_matches_stock(nlp, docs, tolerance=1e-4, **settings):
    scores = engine_scores(nlp, docs, **settings)
    numpy.testing.assert_allclose(scores, stock_scores(nlp, docs), atol=1e-5, rtol=0)
    expected, expected_loss = stock_gradients(nlp, docs)
    actual, loss = engine_gradients(nlp, docs, **settings)
    assert_close(actual, expected, tolerance)
    if expected_loss is not None:
        numpy.testing.assert_allclose(loss, expected_loss, rtol=tolerance)
