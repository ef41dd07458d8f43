import numpy
import pytest
from thinc.api import Ragged

from spacy_membound.engine import bow
from spacy_membound.engine.routing import compile_classifier
from spacy_membound.engine.settings import Settings

from .pipelines import HEADS, as_documents, make, make_docs, stock_scores


def shares(nlp, doc, label, **settings):
    engine, parts = compile_classifier(nlp, "textcat").engine, [numpy.zeros(0)]
    for first, weights in engine.attribute(as_documents([doc]), label, Settings(**settings)):
        assert first == sum(map(len, parts))
        parts.append(weights)
    return numpy.concatenate(parts)


def logits(values, exclusive):
    return values - values.mean() if exclusive else values


@pytest.mark.parametrize("exclusive", [True, False])
@pytest.mark.parametrize("head", ["bow2", "bow3", "cnn", "reduce", "attention"])
def test_shares_add_up_to_stocks_logit_less_its_bias(head, exclusive, monkeypatch):
    monkeypatch.setattr(bow, "CHUNK_CELLS", 32 * 3 * 7)
    nlp = make(head, exclusive=exclusive, ngram_size=3)
    [doc] = make_docs(nlp, [50])
    model = nlp.get_pipe("textcat").model
    if head == "attention":
        # Leave only the attention and the output layer: the rest is not linear.
        norm = [node for node in model.walk(order="dfs_pre") if node.name == "layernorm"][-1]
        norm.get_param("G")[:] = norm.get_param("b")[:] = 0
    scores = stock_scores(nlp, [doc])[0].astype("float64")
    outputs = [n for n in model.walk() if n.name in ("softmax", "linear", "sparse_linear")]
    total = numpy.log(scores if exclusive else scores / (1 - scores)) - outputs[-1].get_param("b")
    for label, expected in enumerate(logits(total, exclusive)):
        assert shares(nlp, doc, label, tile_size=16).sum() == pytest.approx(expected, abs=1e-4)


def test_a_word_gets_its_own_weight_in_a_bag_of_words():
    nlp = make("bow3", exclusive=False)
    [doc] = make_docs(nlp, [9])
    alone = stock_scores(nlp, [doc[i : i + 1].as_doc() for i in range(9)])[:, 1]
    [linear] = (n for n in nlp.get_pipe("textcat").model.walk() if n.name == "sparse_linear")
    expected = numpy.log(alone / (1 - alone)) - linear.get_param("b")[1]
    numpy.testing.assert_allclose(shares(nlp, doc, 1), expected, atol=1e-5)


def test_a_token_gets_its_vector_times_stocks_gradient():
    nlp = make("reduce", exclusive=False, listener=True)
    [doc] = make_docs(nlp, [40])
    [Y] = nlp.get_pipe("tok2vec").predict([doc])
    model = nlp.get_pipe("textcat").model
    [pools] = (n for n in model.walk() if n.name.startswith("reduce") and len(n.layers) == 4)
    _, backprop = pools.begin_update(Ragged(Y, numpy.array([40], dtype="int32")))
    dY = backprop(model.get_ref("output_layer").get_param("W")[2:]).data
    numpy.testing.assert_allclose(shares(nlp, doc, 2, tile_size=8), (Y * dY).sum(1), atol=1e-4)


@pytest.mark.parametrize("head", HEADS)
def test_shares_do_not_depend_on_tiles_and_cover_an_empty_document(head):
    nlp = make(head, ngram_size=2)
    doc, empty = make_docs(nlp, [70, 0])
    cut = shares(nlp, doc, 0, tile_size=5, threads=2, keep_bytes=0)
    assert len(cut) == 70 and cut.any()
    numpy.testing.assert_allclose(cut, shares(nlp, doc, 0), atol=1e-4)
    assert len(shares(nlp, empty, 0)) == 0
