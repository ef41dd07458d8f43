import numpy
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from spacy_membound.engine import bow
from spacy_membound.engine.maxout import products
from spacy_membound.engine.routing import compile_classifier, tiled_encoder
from spacy_membound.engine.settings import Settings

from .pipelines import (
    HEADS,
    as_documents,
    assert_close,
    assert_matches_stock,
    build,
    engine_gradients,
    engine_scores,
    initialize,
    make,
    make_docs,
    stock_gradients,
    stock_scores,
)


@pytest.mark.parametrize("exclusive", [True, False])
@pytest.mark.parametrize("head", HEADS)
def test_every_architecture_matches_stock(head, exclusive):
    nlp = make(head, exclusive=exclusive, ngram_size=2)
    assert_matches_stock(nlp, make_docs(nlp, [40, 1, 3, 17]), tile_size=16)


@pytest.mark.parametrize("head", HEADS[:4])
def test_listeners_match_stock_with_its_tok2vec_loss(head):
    nlp = make(head, listener=True)
    assert_matches_stock(nlp, make_docs(nlp, [33, 2, 150]), tile_size=16, threads=2)


@pytest.mark.parametrize("small_kernel", [True, False])
@pytest.mark.parametrize("window", [1, 2])
def test_the_layout_for_either_kind_of_blas_matches_stock(window, small_kernel, monkeypatch):
    monkeypatch.setattr(products, "has_small_kernel", lambda: small_kernel)
    nlp = make(HEADS[0], window=window)
    assert_matches_stock(nlp, make_docs(nlp, [150, 3, 61], seed=1), tile_size=56)


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(
    head=st.sampled_from(HEADS[:4]),
    tile_size=st.sampled_from([1, 2, 5, 8, 16, 31, 512]),
    width=st.sampled_from([7, 16]),
    depth=st.integers(1, 4),
    window=st.integers(0, 3),
    pieces=st.integers(1, 4),
    attrs=st.sampled_from([("LOWER",), ("NORM", "PREFIX", "IS_TITLE", "LENGTH")]),
    data=st.data(),
)
def test_any_shape_and_any_cut_match_stock(head, tile_size, data, **shape):
    size = min(tile_size, 40)
    edges = [0, 1, 2, size - 1, size, size + 1, 2 * size - 1, 2 * size, 2 * size + 1, 45]
    # Stock refuses to take the first, last or largest value of an empty document.
    allowed = [n for n in edges if n or head != "reduce"]
    lengths = data.draw(st.lists(st.sampled_from(allowed), min_size=1, max_size=5).filter(any))
    nlp = make(head, **shape)
    assert_matches_stock(nlp, make_docs(nlp, lengths), tolerance=5e-4, tile_size=tile_size)


@pytest.mark.parametrize("subword_features", [True, False])
@pytest.mark.parametrize("version", [1, 2])
def test_hash_embed_cnn_matches_stock(version, subword_features):
    encoder = {
        "@architectures": f"spacy.HashEmbedCNN.v{version}",
        "width": 10,
        "depth": 2,
        "embed_size": 64,
        "window_size": 2,
        "maxout_pieces": 2,
        "subword_features": subword_features,
        "pretrained_vectors": None,
    }
    nlp = make("cnn", encoder=encoder)
    assert_matches_stock(nlp, make_docs(nlp, [30, 4]), tile_size=8)


@pytest.mark.parametrize("mode", ["default", "floret"])
def test_static_vectors_match_stock(mode):
    nlp = make(vectors=mode, attrs=("SHAPE",))
    assert_matches_stock(nlp, make_docs(nlp, [50, 0, 9]), tile_size=16)


@pytest.mark.parametrize("head", ["ensemble", "attention"])
def test_attention_logits_beyond_the_clip_match_stock(head):
    nlp = make(head, listener=True)
    docs = make_docs(nlp, [120, 7])
    attention = next(node for node in nlp.get_pipe("textcat").model.walk() if node.has_param("Q"))
    attention.get_param("Q")[:] *= 40
    keys = nlp.get_pipe("tok2vec").predict(docs)[0]
    if head == "attention":
        keys = attention.layers[0].predict(keys)
    logits = keys @ attention.get_param("Q")
    assert logits.max() > 22 and logits.min() < -22
    assert_matches_stock(nlp, docs, tolerance=5e-4, tile_size=16)


def test_tied_maxout_pieces_match_stock():
    # With the biases still at zero, all pieces tie on the padding.
    nlp = initialize(build("cnn"), randomise=False)
    output = nlp.get_pipe("textcat").model.get_ref("output_layer").get_param("W")
    output += numpy.random.default_rng(0).normal(size=output.shape)
    assert_matches_stock(nlp, make_docs(nlp, [20, 3]), tile_size=8)


@pytest.mark.parametrize("head", ["bow2", "bow3"])
@pytest.mark.parametrize("ngram_size", [1, 3])
def test_ngrams_across_pieces_are_counted_once(head, ngram_size, monkeypatch):
    monkeypatch.setattr(bow, "CHUNK_CELLS", 32 * 15)
    monkeypatch.setattr(bow, "KEEP_NGRAMS", 0)
    nlp = make(head, ngram_size=ngram_size)
    assert_matches_stock(nlp, make_docs(nlp, [61, 1, 2, 15, 16]))


def test_a_frozen_encoder_matches_stock():
    nlp = make("attention", listener=True)
    docs = make_docs(nlp, [30, 5])
    expected, _ = stock_gradients(nlp, docs, exclude=["tok2vec"], annotates=["tok2vec"])
    actual, loss = engine_gradients(nlp, docs, train_encoder=False, tile_size=8)
    assert_close(actual, expected)
    assert loss == 0
    assert not any(node.grad_names for node in nlp.get_pipe("tok2vec").model.walk())


@pytest.mark.parametrize("head", ["ensemble", "cnn", "bow3"])
def test_empty_documents_alone_score_as_in_a_stock_batch(head):
    nlp = make(head)
    docs = make_docs(nlp, [0, 0, 4])
    expected = stock_scores(nlp, docs)[:2]
    numpy.testing.assert_allclose(engine_scores(nlp, docs[:2]), expected, atol=1e-5)
    assert engine_scores(nlp, []).shape == (0, 3)


@pytest.mark.parametrize("head", ["reduce", "attention"])
def test_many_short_documents_share_tiles_and_match_stock(head):
    nlp = make(head)
    assert_matches_stock(nlp, make_docs(nlp, [1, 2, 5] * 100))


def test_a_frozen_encoders_pooled_vectors_can_be_handed_back():
    nlp = make("cnn", listener=True)
    docs = make_docs(nlp, [3, 1, 9] * 100)
    engine = compile_classifier(nlp, "textcat").engine
    pooled = engine.pool(as_documents(docs), Settings())
    assert engine.pooling == "reduce_mean" and pooled.shape == (300, 12)
    scores = stock_scores(nlp, docs)
    expected, _ = stock_gradients(nlp, docs, exclude=["tok2vec"], annotates=["tok2vec"])
    others = make_docs(nlp, [1] * 300)
    actual = engine.predict(as_documents(others), Settings(), pooled)
    numpy.testing.assert_allclose(actual, scores, atol=1e-5)
    assert_close(engine_gradients(nlp, others, train_encoder=False, pooled=pooled)[0], expected)


def test_token_vectors_match_stock():
    nlp = make(listener=True, depth=3, window=2)
    docs = make_docs(nlp, [70, 0, 1, 16])
    actual = tiled_encoder(nlp, "tok2vec")(as_documents(docs), Settings(tile_size=16, threads=2))
    for ours, theirs in zip(actual, nlp.get_pipe("tok2vec").predict(docs), strict=True):
        numpy.testing.assert_allclose(ours, theirs.reshape(ours.shape), atol=5e-5)


@pytest.mark.parametrize("head", ["cnn", "bow2", "bow3"])
def test_an_engine_follows_new_labels_and_swapped_weights(head):
    nlp = make(head)
    engine, docs = compile_classifier(nlp, "textcat").engine, make_docs(nlp, [20, 3])
    before = engine.predict(as_documents(docs), Settings())
    nlp.get_pipe("textcat").add_label("d")
    halved = {
        (node.id, name): node.get_param(name) / 2
        for node in engine.model.walk()
        for name in node.param_names
    }
    with nlp.use_params(halved):
        scores = engine.predict(as_documents(docs), Settings())
        numpy.testing.assert_allclose(scores, stock_scores(nlp, docs), atol=1e-5)
    assert scores.shape == (2, 4) and not numpy.allclose(scores[:, :3], before)


def test_the_reference_models_size_matches_stock():
    nlp = make(listener=True, width=96, depth=4)
    assert_matches_stock(nlp, make_docs(nlp, [700, 30]), tolerance=1e-3, threads=2)
