import numpy
import pytest
from spacy.attrs import ORTH, SHAPE
from thinc.api import Linear, Model, Relu, add, chain, residual

from spacy_membound.engine.routing import compile_classifier, tiled_encoder

from .pipelines import (
    HEADS,
    assert_matches_stock,
    build,
    encoder_config,
    initialize,
    make,
    make_docs,
    parameters,
)


def find(nlp, name):
    return next(node for node in nlp.get_pipe("textcat").model.walk() if node.name == name)


@pytest.mark.parametrize("vectors", [None, "default"])
@pytest.mark.parametrize("head", HEADS)
def test_tables_count_the_weights_before_they_exist(head, vectors):
    nlp = build(head, listener=not head.startswith("bow"), vectors=vectors)
    found = compile_classifier(nlp, "textcat")
    assert found.encoder == (None if head.startswith("bow") else "tok2vec")
    tables = found.engine.tables(3, 7)
    assert not any(node.has_param(name) for node, name in parameters(nlp))
    initialize(nlp, randomise=False)
    n_weights = sum(node.get_param(name).size for node, name in parameters(nlp))
    assert sum(table.n_weights for table in tables) == n_weights


def test_flops_count_the_window_layers():
    costs = compile_classifier(build(width=96, depth=4), "textcat").engine.costs(13, 0)
    assert costs.predict_flops == 4 * 2 * 288 * 288 and costs.train_flops == 3 * costs.predict_flops


def test_attrs_cover_the_embedding_the_vectors_and_the_bag_of_words():
    assert compile_classifier(build("cnn", attrs=("SHAPE",)), "textcat").engine.attrs == (SHAPE,)
    for nlp in (build(attrs=("SHAPE",)), build("cnn", attrs=("SHAPE",), vectors="default")):
        assert compile_classifier(nlp, "textcat").engine.attrs == (SHAPE, ORTH)


@pytest.mark.parametrize("listener", [False, True])
def test_another_encoder_is_refused_by_the_name_of_its_layer(listener):
    encoder = encoder_config()
    encoder["encode"]["@architectures"] = "spacy.MishWindowEncoder.v2"
    del encoder["encode"]["maxout_pieces"]
    nlp = build(encoder=encoder, listener=listener)
    found = compile_classifier(nlp, "textcat")
    assert found.engine is None and "'mish'" in found.reason
    assert not listener or tiled_encoder(nlp, "tok2vec") is None


def test_every_layer_is_known_by_its_function_and_not_its_name():
    nlp = build("attention", vectors="default")
    for node in list(nlp.get_pipe("textcat").model.walk()):
        forward, init = node._func, node.init
        node.replace_callbacks(lambda model, X, is_train: (X, None), init=init)
        assert compile_classifier(nlp, "textcat").engine is None, node.name
        node.replace_callbacks(forward, init=init)
    assert compile_classifier(nlp, "textcat").engine is not None


def test_look_alike_settings_are_refused():
    nlp = build()
    find(nlp, "softmax").attrs["softmax_temperature"] = 2.0
    assert "temperature" in compile_classifier(nlp, "textcat").reason
    nlp = build()
    nlp.get_pipe("textcat").model.get_ref("tok2vec").get_ref("encode").attrs["pad"] = 1
    assert "pads too little" in compile_classifier(nlp, "textcat").reason
    nlp = build()
    nlp.get_pipe("textcat").model.layers.append(Relu())
    assert "'relu'" in compile_classifier(nlp, "textcat").reason


def test_a_listener_needs_exactly_one_encoder_before_it():
    nlp = build(listener=True)
    with nlp.select_pipes(disable=["tok2vec"]):
        assert "doesn't run before it" in compile_classifier(nlp, "textcat").reason
    nlp.add_pipe("tok2vec", name="second", before="textcat", config={"model": encoder_config()})
    assert "more than one" in compile_classifier(nlp, "textcat").reason
    assert compile_classifier(nlp, "second").engine is None


def test_other_per_document_graphs_of_known_layers_match_stock():
    nlp = make("cnn")
    textcat = nlp.get_pipe("textcat")
    pooled, output = textcat.model.layers
    twice = Model("twice", lambda model, X, is_train: (2 * X, lambda dY: 2 * dY))
    twice.attrs["rowwise"] = True
    shared = Linear(12, 12).initialize()
    shared.set_param("W", numpy.random.default_rng(0).normal(0, 0.2, (12, 12)).astype("float32"))
    textcat.model = chain(pooled, residual(add(shared, chain(shared, twice))), output)
    assert_matches_stock(nlp, make_docs(nlp, [9, 4]))
