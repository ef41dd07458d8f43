"""Stock pipelines on the tiny BERT, and stock's answers for them."""

import random

import numpy
import spacy
from spacy.tokens import Doc

from tests.engine import pipelines
from tests.transformer.support import NO_DROPOUT

# Known and spelled words, a token without wordpieces, and pairs that one wordpiece spans.
WORDS = ["the", "Law", "U.S.", "1984", "people", "\n\n", "don", "'t", "peo", "ple", "é", "😀"]
HEADS = ("ensemble", "attention", "reduce", "cnn")


def spans(kind="strided", **options):
    return {"@span_getters": f"spacy-transformers.{kind}_spans.v1", **options}


def build(name, head="ensemble", *, get_spans=None, dropout=False, embedded=False, **options):
    """An uninitialised pipeline. Of `options`, the listener's go to it, the rest to the model."""
    nlp = spacy.blank("en")
    exclusive = options.pop("exclusive", True)
    listener = {
        "pooling": {"@layers": f"reduce_{options.pop('pooling', 'mean')}.v1"},
        "grad_factor": options.pop("grad_factor", 1.0),
    }
    model = {
        "name": str(name),
        "get_spans": get_spans or spans(window=8, stride=6),
        "tokenizer_config": {"use_fast": True},
        "transformer_config": {} if dropout else dict(NO_DROPOUT),
        "grad_scaler_config": {},
        **options,
    }
    if embedded:
        tok2vec = {"@architectures": "spacy-transformers.Tok2VecTransformer.v3", **model}
    else:
        model["@architectures"] = "spacy-transformers.TransformerModel.v3"
        nlp.add_pipe("transformer", config={"model": model})
        tok2vec = {"@architectures": "spacy-transformers.TransformerListener.v1"}
    model = pipelines.head_config(head, tok2vec | listener, exclusive, 1)
    factory = "textcat" if exclusive else "textcat_multilabel"
    nlp.add_pipe(factory, name="textcat", config={"model": model})
    return nlp


def make(*args, **options):
    nlp = build(*args, **options)
    examples = pipelines.make_examples(make_docs(nlp, [5, 6, 7]))
    spacy.util.fix_random_seed(0)
    nlp.initialize(lambda: examples)
    rng = numpy.random.default_rng(0)
    # Output layers start at zero, which would leave the transformer no gradient.
    for node, name in pipelines.parameters(nlp):
        weights = node.get_param(name)
        weights += (rng.random(weights.shape, dtype="float32") - 0.5) * 0.2
    return nlp


def make_docs(nlp, lengths, seed=0):
    rng = random.Random(seed)
    return [
        Doc(
            nlp.vocab,
            words=rng.choices(WORDS, k=n),
            spaces=[rng.random() < 0.7 for _ in range(n)],
            sent_starts=[i == 0 or rng.random() < 0.15 for i in range(n)],
        )
        for n in lengths
    ]


def shim(nlp):
    models = [pipe.model for _, pipe in nlp.pipeline if hasattr(pipe, "model")]
    [found] = [shim for model in models for node in model.walk() for shim in node.shims]
    return found


def pop_torch_gradients(nlp):
    gradients = []
    for parameter in shim(nlp)._model.parameters():
        gradient, parameter.grad = parameter.grad, None
        gradients.append(0 * parameter.detach().numpy() if gradient is None else gradient.numpy())
    # One array, since some are zero but for rounding: a key's bias changes no attention weight.
    return [numpy.concatenate([gradient.ravel() for gradient in gradients])]


def stock_gradients(nlp, docs, **options):
    losses = nlp.update(pipelines.make_examples(docs), sgd=False, drop=0.0, **options)
    return pop_torch_gradients(nlp) + pipelines.pop_gradients(nlp), losses.get("transformer")


def engine_gradients(nlp, docs, **options):
    gradients, loss = pipelines.engine_gradients(nlp, docs, **options)
    return pop_torch_gradients(nlp) + gradients, loss


def assert_matches_stock(nlp, docs, **settings):
    scores = pipelines.engine_scores(nlp, docs, **settings)
    numpy.testing.assert_allclose(scores, pipelines.stock_scores(nlp, docs), atol=1e-5, rtol=0)
    expected, expected_loss = stock_gradients(nlp, docs)
    actual, loss = engine_gradients(nlp, docs, **settings)
    assert abs(expected[0]).max() > 1e-4
    pipelines.assert_close(actual, expected)
    if expected_loss is not None:
        numpy.testing.assert_allclose(loss, expected_loss, rtol=1e-3)


class Calls:
    """The shape of each batch that the Hugging Face model gets."""

    def __init__(self, nlp):
        self.shapes = []
        shim(nlp)._model.register_forward_pre_hook(self._note, with_kwargs=True)

    def _note(self, module, args, kwargs):
        self.shapes.append(tuple(kwargs["input_ids"].shape))

    def pop_spans(self):
        n_spans = sum(n for n, _ in self.shapes)
        self.shapes.clear()
        return n_spans
