import numpy
import pytest
import spacy
from thinc.api import Adam, use_ops

from spacy_membound.engine.routing import compile_classifier, tiled_encoder
from spacy_membound.engine.settings import Settings
from spacy_membound.optim.adam import finish_update
from spacy_membound.optim.gradients import Gradients

from .pipelines import (
    HEADS,
    as_documents,
    assert_close,
    assert_matches_stock,
    collect,
    encoder_config,
    engine_gradients,
    engine_scores,
    initialize,
    make,
    make_docs,
    make_examples,
    parameters,
    pop_gradients,
    truths,
)
from .strict_arrays import XP, Calls, move_to_device

PRESET_MODELS = [f"TextCat{name}.v{v}" for name in ("Linear", "LinearCNN") for v in (1, 2)]


def make_preset(architecture, exclusive):
    """Fitted to a few documents, with random weights."""
    model = {"@architectures": f"spacy-membound.{architecture}", "exclusive_classes": exclusive}
    model |= {"length": 1024} | ({"tok2vec": encoder_config()} if "CNN" in architecture else {})
    nlp = spacy.blank("xx")
    factory = "textcat" if exclusive else "textcat_multilabel"
    textcat = nlp.add_pipe(factory, name="textcat", config={"model": model})
    [linear] = (node for node in textcat.model.walk() if "array_layer" in node.attrs)
    corpus = as_documents(make_docs(nlp, [30] * 9))
    linear.attrs["fit_corpus"](linear, corpus, 3, lambda start, stop: truths(9)[start:stop])
    initialize(nlp, randomise=False)
    rng = numpy.random.default_rng(0)
    for node, name in parameters(nlp):
        if name == "W":
            weights = rng.normal(0, 0.1, node.get_param(name).shape).astype("float32")
            node.set_param(name, node.ops.asarray(weights))
    return nlp


def assert_same_results(host, device):
    docs, options = make_docs(host, [50, 0, 3]), {"tile_size": 16, "dropout": 0.2}
    for some in (docs, docs[1:2]):
        expected = engine_scores(host, some, tile_size=16)
        numpy.testing.assert_allclose(engine_scores(device, some), expected, atol=1e-5)
    expected, _ = engine_gradients(host, docs, **options)
    assert any(gradient.any() for gradient in expected)
    assert_close(engine_gradients(device, docs, **options)[0], expected)

    def shares(nlp):
        engine = compile_classifier(nlp, "textcat").engine
        parts = engine.attribute(as_documents(docs[:1]), 1, Settings(tile_size=16))
        return [numpy.concatenate([weights for _, weights in parts])]

    assert_close(shares(device), shares(host))


def test_the_stand_in_refuses_to_mix_with_numpy():
    device, host = XP.ones(3), numpy.ones(3)
    for mix in (lambda: device + host, lambda: host * device, lambda: numpy.asarray(device)):
        with pytest.raises(TypeError):
            mix()
    with pytest.raises(AssertionError, match="crash"):
        XP.matmul(XP.ones((3, 3)), device, out=XP.ones(3))


@pytest.mark.parametrize("window", [1, 2])
@pytest.mark.parametrize("head", HEADS[:4])
def test_device_arrays_give_the_results_of_host_arrays(head, window):
    options = {"vectors": "default", "window": window, "exclusive": window == 1}
    host, device = make(head, **options), move_to_device(make(head, **options))
    docs = make_docs(host, [50, 0, 3])
    expected = engine_scores(host, docs, tile_size=16)
    numpy.testing.assert_allclose(engine_scores(device, docs, tile_size=16), expected, atol=1e-5)
    training = {"tile_size": 16, "dropout": 0.2, "keep_bytes": 40_000, "threads": 2}
    expected, expected_loss = engine_gradients(host, docs, **training)
    actual, loss = engine_gradients(device, docs, **training)
    assert_close(actual, expected)
    assert loss == pytest.approx(expected_loss, rel=1e-4)


@pytest.mark.parametrize("head", HEADS[:4])
def test_no_tile_makes_a_round_trip_to_the_host(head):
    nlp = move_to_device(make(head, listener=True))

    def transfers(length):
        before, docs = Calls.to_host, make_docs(nlp, [length])
        engine_scores(nlp, docs, tile_size=16)
        tiled_encoder(nlp, "tok2vec")(as_documents(docs), Settings(tile_size=16))
        collect(nlp, docs, tile_size=16, dropout=0.1)[0].commit()
        return Calls.to_host - before

    # The scores, the loss, and the gradient of the bag of words' scores.
    assert transfers(10) == transfers(200) <= 3


@pytest.mark.parametrize("exclusive", [True, False])
@pytest.mark.parametrize("architecture", PRESET_MODELS)
def test_the_presets_give_the_hosts_results_on_device_arrays(architecture, exclusive):
    host, device = (make_preset(architecture, exclusive) for _ in range(2))
    assert_same_results(host, move_to_device(device))


def test_a_batch_that_fits_one_tile_takes_the_device_calls_of_one_document():
    nlp = move_to_device(make(listener=True))

    def calls(lengths):
        before, docs = Calls.on_device, make_docs(nlp, lengths)
        collect(nlp, docs, tile_size=4096, dropout=0.1)
        return Calls.on_device - before

    # The first call allocates the buffers.
    calls([250] * 16)
    assert calls([250] * 16) == calls([20])


def test_gradients_travel_from_a_device_and_to_one():
    nlp = move_to_device(make())
    docs, models = make_docs(nlp, [20]), [nlp.get_pipe("textcat").model]
    arrays = collect(nlp, docs)[0].to_arrays(models)
    assert all(type(array) is numpy.ndarray for array in arrays.values())
    received = Gradients()
    received.add_arrays(models, arrays)
    received.commit()
    assert_close(pop_gradients(nlp), engine_gradients(nlp, docs)[0])


@pytest.mark.gpu
@pytest.mark.parametrize("tile_size", [16, 16_384])
@pytest.mark.parametrize("head", HEADS)
def test_gpu_matches_stock(head, tile_size):
    with use_ops("cupy"):
        nlp = make(head, vectors="default", listener=not head.startswith("bow"))
        assert_matches_stock(nlp, make_docs(nlp, [300, 1, 17]), tile_size=tile_size)


@pytest.mark.gpu
@pytest.mark.parametrize("architecture", PRESET_MODELS)
def test_gpu_presets_give_the_hosts_results(architecture):
    host = make_preset(architecture, True)
    with use_ops("cupy"):
        device = make_preset(architecture, True)
        for (node, name), (source, _) in zip(parameters(device), parameters(host)):
            node.set_param(name, node.ops.asarray(source.get_param(name)))
    assert_same_results(host, device)


@pytest.mark.gpu
def test_gpu_dropout_is_the_same_in_recomputed_tiles():
    with use_ops("cupy"):
        nlp = make()
        docs, options = make_docs(nlp, [300, 17]), {"tile_size": 32, "dropout": 0.3}
        kept, _ = engine_gradients(nlp, docs, **options)
        assert_close(engine_gradients(nlp, docs, keep_bytes=0, **options)[0], kept)


@pytest.mark.gpu
def test_gpu_steps_match_stock():
    with use_ops("cupy"):
        ours, stock = make(), make()
        docs = make_docs(ours, [40, 9])
        collect(ours, docs)[0].commit()
        finish_update(ours.get_pipe("textcat").model, Adam(eps=1e-3))
        stock.update(make_examples(docs), drop=0.0, sgd=Adam(eps=1e-3))
        weights = [
            [node.ops.to_numpy(node.get_param(name)) for node, name in parameters(nlp)]
            for nlp in (ours, stock)
        ]
        assert_close(*weights)
