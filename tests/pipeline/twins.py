"""A bounded pipeline and a stock one with the same weights."""

import random

import numpy
from spacy.training import Corpus
from spacy.training.initialize import init_nlp
from spacy.util import registry
from thinc.api import Relu, chain, expand_window, with_array

from tests.helpers import make_records, small_config


@registry.architectures("tests.ReluEncoder")
def relu_encoder(width: int):
    encoder = with_array(chain(expand_window(1), Relu(width, width * 3)), pad=1)
    encoder.set_dim("nO", width)
    return encoder


# Settings under which the engine doesn't know the model.
GENERAL = {"components.tok2vec.model.encode": {"@architectures": "tests.ReluEncoder", "width": 16}}
MULTILABEL = {
    "components.textcat.factory": "textcat_multilabel",
    "components.textcat.threshold": 0.5,
    "components.textcat.scorer": {"@scorers": "spacy.textcat_multilabel_scorer.v2"},
    "components.textcat.model.linear_model.exclusive_classes": False,
}


def multilabel_records(n, seed=0):
    """A third of the labels are missing."""
    rng = random.Random(seed)
    return [
        {"text": r["text"], "cats": {x: rng.randint(0, 1) for x in "abc" if rng.random() < 0.67}}
        for r in make_records(n, seed=seed)
    ]


def make_twins(path, **dotted):
    """Both get random weights: trained from zeros, the output layer would hide all below it."""
    dotted = {"paths.train": str(path), "paths.dev": str(path), **dotted}
    plain = {key: value for key, value in dotted.items() if not key.startswith("corpora.")}
    twins = init_nlp(small_config(**dotted)), init_nlp(small_config(False, **plain))
    for nlp in twins:
        rng = numpy.random.default_rng(0)
        for node, name in weights(nlp):
            shape = node.get_param(name).shape
            node.set_param(name, rng.standard_normal(shape, dtype="f") * numpy.float32(0.1))
    return twins


def weights(nlp):
    nodes = [
        node for _, pipe in nlp.pipeline if hasattr(pipe, "model") for node in pipe.model.walk()
    ]
    return [(node, name) for node in nodes for name in node.param_names if node.has_param(name)]


def stock_examples(nlp, path):
    return list(Corpus(path)(nlp))


def assert_same_gradients(ours, stock):
    for (node, name), (twin, _) in zip(weights(ours), weights(stock), strict=True):
        assert node.has_grad(name) == twin.has_grad(name), (node.name, name)
        if twin.has_grad(name):
            expected = twin.get_grad(name)
            tolerance = 1e-4 * abs(expected).max()
            numpy.testing.assert_allclose(node.get_grad(name), expected, atol=tolerance)


def flatten(scores, prefix=""):
    flat = {}
    for key, value in scores.items():
        if isinstance(value, dict):
            flat.update(flatten(value, f"{prefix}{key}."))
        elif key not in ("speed", "cats_accuracy"):
            flat[prefix + key] = value
    return flat
