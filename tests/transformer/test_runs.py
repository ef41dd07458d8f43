"""Resuming, updating, cross-validation and workers, with a transformer."""

import numpy
import pytest
import spacy
from thinc.api import Config

from spacy_membound.crossval.run import cross_validate
from spacy_membound.distributed.resources import Request
from spacy_membound.distributed.train import on_workers
from spacy_membound.training.run import train
from tests.distributed.support import read_jsonl
from tests.helpers import make_records, write_jsonl
from tests.training.runs import Crash, assert_same_models
from tests.transformer.support import transformer_config

TEXTS = [record["text"] for record in make_records(4, seed=3)]


@pytest.fixture(scope="module")
def config(tiny_bert, tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    settings = {
        "paths.train": str(write_jsonl(folder / "train.jsonl", make_records(12, length=20))),
        "paths.dev": str(write_jsonl(folder / "dev.jsonl", make_records(6, length=20, seed=1))),
        "nlp.after_creation.threads": 1,
        "training.batcher": {"@batchers": "spacy.batch_by_sequence.v1", "size": 3},
        "training.eval_frequency": 3,
        # With the default, Adam turns the rounding of a gradient near zero into a whole step.
        "training.optimizer.eps": 1e-4,
    }
    return Config(transformer_config(tiny_bert, **settings)).copy()


@pytest.fixture(scope="module")
def whole(config, tmp_path_factory):
    folder = tmp_path_factory.mktemp("whole")
    train(config, folder)
    return folder


def outputs(model):
    """What the transformer and the classifier make of some texts."""
    docs = list(spacy.load(model).pipe(TEXTS))
    hidden = [doc._.trf_data.tensors[0][0, 0] for doc in docs]
    return numpy.hstack([hidden, [list(doc.cats.values()) for doc in docs]])


def test_a_resume_is_exact_with_dropout_on(config, whole, tmp_path, monkeypatch):
    config = config.merge({"training": {"before_update": {"@callbacks": "tests.stop.v1"}}})
    monkeypatch.setenv("STOP", "5 crash")
    with pytest.raises(Crash):
        train(config, tmp_path)
    monkeypatch.delenv("STOP")
    train(config, tmp_path, resume=True)
    assert_same_models(tmp_path, whole)


def test_an_update_starts_from_the_fine_tuned_weights(config, whole, tmp_path):
    still = {"max_steps": 1, "optimizer": {"learn_rate": 1e-9}}
    train(config.merge({"training": still}), tmp_path, base=whole / "model-last")
    numpy.testing.assert_allclose(
        outputs(tmp_path / "model-last"), outputs(whole / "model-last"), atol=1e-5
    )


def test_workers_train_the_model_of_a_single_process(config, whole, tmp_path):
    train(config, tmp_path, trainer=on_workers(config, Request(1)))
    numpy.testing.assert_allclose(
        outputs(tmp_path / "model-last"), outputs(whole / "model-last"), atol=1e-3
    )


def test_folds_predict_as_their_models_do(config, tmp_path):
    config = config.merge({"training": {"max_steps": 2}})
    cross_validate(config, tmp_path, n_folds=2, dev_share=0.3)
    rows, records = read_jsonl(tmp_path / "predictions.jsonl"), make_records(12, length=20)
    models = {n: spacy.load(tmp_path / f"fold-{n}" / "model-best") for n in (1, 2)}
    for row, record in zip(rows, records, strict=True):
        assert row["cats"] == pytest.approx(models[row["fold"]](record["text"]).cats, abs=1e-5)
