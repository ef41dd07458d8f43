import numpy
import pytest
import torch
from spacy.training.initialize import init_nlp

from spacy_membound import ConfigError, TextClassifier, classify, load_bounded
from spacy_membound.config.init_config import build_config
from spacy_membound.corpus.reader import create_corpus
from spacy_membound.engine.engine import Engine
from spacy_membound.inference.evaluate_file import evaluate_file
from spacy_membound.models.pretrained.architectures import with_length
from spacy_membound.training.run import train
from tests.guides import follow
from tests.helpers import make_records, write_jsonl

from .support import MINILM, write_bert


def preset(tmp_path, model, records, **options):
    config = build_config("transformer", model=str(model), max_memory="4GiB", **options)
    path = str(write_jsonl(tmp_path / f"{len(records)}.jsonl", records))
    config["paths"].update(train=path, dev=path)
    config["training"]["max_epochs"] = 2
    return config


def encoder_weights(nlp):
    return torch.cat(
        [p.detach().flatten() for p in nlp.get_pipe("transformer").model.transformer.parameters()]
    )


@pytest.fixture
def encoded(monkeypatch, tmp_path):
    """The number of documents in each call of the frozen encoder, from an empty cache."""
    monkeypatch.setenv("SPACY_MEMBOUND_CACHE", str(tmp_path / "cache"))
    calls, pool = [], Engine.pool
    monkeypatch.setattr(Engine, "pool", lambda e, d, s: calls.append(len(d)) or pool(e, d, s))
    return calls


def test_the_encoder_gets_a_gradient_after_the_linear_model_has_fitted(tmp_path, tiny_bert):
    config = preset(tmp_path, tiny_bert, make_records(12))
    nlp = init_nlp(config)
    examples, optimizer = list(create_corpus(config["paths"]["train"])(nlp)), nlp.create_optimizer()
    before = encoder_weights(nlp)
    losses = [nlp.update(examples, sgd=optimizer) for _ in range(20)]
    assert nlp.evaluate(examples)["cats_accuracy"] == 1
    assert losses[-1]["transformer"] > losses[1]["transformer"] > 0
    assert (encoder_weights(nlp) != before).any()


def test_a_frozen_encoder_sees_each_document_once(tmp_path, tiny_bert, encoded):
    records = make_records(30)
    train(preset(tmp_path, tiny_bert, records, frozen=True), tmp_path / "first", tune=False)
    assert sum(encoded) == 30
    more = [*records[::-1], *make_records(5, seed=1)]
    train(preset(tmp_path, tiny_bert, more, frozen=True), tmp_path / "second")
    assert sum(encoded) == 35
    evaluate_file(
        load_bounded(tmp_path / "second" / "model-best"),
        write_jsonl(tmp_path / "new.jsonl", [*more, *make_records(1, seed=2)]),
    )
    assert sum(encoded) == 36


@pytest.mark.parametrize("change", ["weights", "spans"])
def test_another_encoder_has_another_cache(tmp_path, tiny_bert, encoded, change):
    records = make_records(6)
    for changed in False, True:
        model = (
            write_bert(tmp_path / "other", depth=1)
            if changed and change == "weights"
            else tiny_bert
        )
        config = preset(tmp_path, model, records, frozen=True)
        if changed and change == "spans":
            config["components"]["transformer"]["model"]["get_spans"]["stride"] = 100
        nlp = init_nlp(config)
        nlp.evaluate(create_corpus(config["paths"]["train"])(nlp))
    assert encoded == [6, 6]


def test_cached_vectors_give_the_pipelines_scores(tmp_path, tiny_bert, encoded):
    records = make_records(9, 150)
    texts = [record["text"] for record in records]
    config = preset(tmp_path, tiny_bert, records, frozen=True)
    nlp = init_nlp(config)
    examples, before = list(create_corpus(config["paths"]["train"])(nlp)), encoder_weights(nlp)
    for _ in range(20):
        nlp.update(examples, exclude=["transformer"], annotates=["transformer"])
    cached = [list(row["cats"].values()) for row in classify(nlp, texts)]
    assert encoded == [9] and (encoder_weights(nlp) == before).all()
    nlp.to_disk(tmp_path / "model")
    fresh = [list(doc.cats.values()) for doc in load_bounded(tmp_path / "model").pipe(texts)]
    numpy.testing.assert_allclose(cached, fresh, atol=1e-5)

    nlp.update(examples)
    thawed = [list(row["cats"].values()) for row in classify(nlp, texts)]
    numpy.testing.assert_allclose(thawed, [list(nlp(t).cats.values()) for t in texts], atol=1e-5)


def test_the_length_layers_gradient_is_autograds():
    X, dY = numpy.random.default_rng(0).standard_normal((2, 3, 5), dtype="f")
    Y, backprop = with_length(4.0)(X, is_train=True)
    tensor = torch.tensor(X, requires_grad=True)
    expected = 4 * torch.nn.functional.normalize(tensor)
    expected.backward(torch.tensor(dY))
    numpy.testing.assert_allclose(Y, expected.detach(), atol=1e-5)
    numpy.testing.assert_allclose(backprop(dY), tensor.grad, atol=1e-5)


def test_a_missing_folder_is_not_taken_for_a_hubs_name(tmp_path):
    with pytest.raises(ConfigError, match="not a folder with a config.json"):
        build_config("transformer", model=str(tmp_path / "nothing"))


def test_frozen_minilm_knows_words_that_training_never_had():
    animals = ["dog", "cat", "horse", "sheep", "rabbit", "lion", "tiger", "mouse", "goat", "wolf"]
    vehicles = [
        "car",
        "truck",
        "bus",
        "train",
        "bicycle",
        "tractor",
        "van",
        "ship",
        "tram",
        "scooter",
    ]
    texts = [f"I saw a {word} today" for word in animals + vehicles]
    classifier = TextClassifier("transformer", frozen=True, holdout=0).fit(
        texts, [0] * 10 + [1] * 10
    )
    assert classifier.predict(["a zebra", "the motorcycle", "elephant", "taxi"]).tolist() == [
        0,
        1,
        0,
        1,
    ]


@pytest.mark.parametrize("name", ["pretrained", "transformers"])
def test_each_guides_commands_run(tmp_path, tiny_bert, name):
    small = [
        (MINILM, str(tiny_bert)),
        ("--preset transformer", f"--preset transformer --model {tiny_bert}"),
    ]
    follow(f"docs/{name}.md", tmp_path, n_train=24, replace=small)
