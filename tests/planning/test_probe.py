import random
import tracemalloc

import numpy
import pytest
from spacy.tokens import Doc
from spacy.util import registry
from spacy.vocab import Vocab
from thinc.api import set_dropout_rate

from spacy_membound.planning.probe import probe
from spacy_membound.units import MiB


def ensemble(length=4096, rows=1000):
    embed = {"width": 32, "attrs": ["NORM"], "rows": [rows], "include_static_vectors": False}
    encode = {"width": 32, "depth": 2, "window_size": 1}
    bow = {"exclusive_classes": True, "ngram_size": 1, "no_output_layer": False, "length": length}
    return {
        "@architectures": "spacy.TextCatEnsemble.v2",
        "tok2vec": {
            "@architectures": "spacy.Tok2Vec.v2",
            "embed": {"@architectures": "spacy.MultiHashEmbed.v2", **embed},
            "encode": {"@architectures": "spacy.MishWindowEncoder.v2", **encode},
        },
        "linear_model": {"@architectures": "spacy.TextCatBOW.v3", **bow},
    }


def traced_peak(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("n_labels", [1, 7, 300])
def test_the_probe_predicts_the_real_model(n_labels):
    model = registry.resolve({"model": ensemble()})["model"]
    doc = Doc(Vocab(), words=[f"word{i}" for i in range(8000)])
    model.initialize(X=[doc[:5].as_doc()], Y=numpy.zeros((1, n_labels), dtype="f"))
    set_dropout_rate(model, 0.1)
    n_weights = sum(node.get_param(name).size for node in model.walk() for name in node.param_names)

    def update():
        Y, backprop = model.begin_update([doc])
        backprop(Y)

    probed = probe(ensemble(), n_labels=n_labels, vector_width=0)
    assert sum(weights.size for weights in probed.weights) == n_weights
    if n_labels < 10:
        assert probed.train_per_token * 8000 == pytest.approx(traced_peak(update), rel=0.15)
        predicted = traced_peak(lambda: model.predict([doc]))
        assert probed.predict_per_token * 8000 == pytest.approx(predicted, rel=0.15)


def test_the_probe_allocates_no_large_table():
    found = []
    block = ensemble(length=2**24, rows=10**7)
    peak = traced_peak(lambda: found.append(probe(block, n_labels=5000, vector_width=0)))
    assert sum(weights.size for weights in found[0].weights) > 5000 * 2**24 + 32 * 10**7
    assert peak < 20 * MiB


def test_the_probe_leaves_random_states_alone():
    def draw():
        return random.random(), numpy.random.random()

    draws = []
    for between in (list, lambda: probe(ensemble(rows=777), n_labels=3, vector_width=0)):
        random.seed(0)
        numpy.random.seed(0)
        between()
        draws.append(draw())
    assert draws[0] == draws[1]


def test_a_model_that_does_not_run_has_no_result():
    assert probe({"@architectures": "nobody.Knows.v1"}, n_labels=2, vector_width=0) is None
