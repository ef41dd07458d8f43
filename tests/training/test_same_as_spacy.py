import io
import json

import pytest
import spacy
from spacy.training.initialize import init_nlp
from spacy.training.loop import train as spacy_train

from spacy_membound.errors import ConfigError
from spacy_membound.pipeline.budget_block import ensure_bounded
from spacy_membound.training.run import train
from spacy_membound.training.session import Trainer

from .runs import STATEFUL, contents, run_config, schedule

AUGMENTER = {"@augmenters": "tests.sometimes_twice.v1"}
CASES = {
    "stateful": STATEFUL,
    "streamed": {"training.max_epochs": -1, "training.max_steps": 12},
    "augmented": {"corpora.train.augmenter": AUGMENTER, "training.accumulate_gradient": 2},
    "stock readers": {
        "bounded": False,
        "corpora.train.augmenter": AUGMENTER,
        "training.batcher.size": schedule(2.0, 6.0, 1.1),
    },
}


@pytest.mark.parametrize("case", CASES)
def test_weights_equal_those_of_spacy_train(case, data, tmp_path):
    config = run_config(data, **CASES[case])
    train(config, tmp_path / "ours")
    (tmp_path / "stock").mkdir()
    spacy_train(init_nlp(ensure_bounded(config)), tmp_path / "stock", stdout=io.StringIO())
    ours, stock = (contents(tmp_path / run / "model-last", "model") for run in ("ours", "stock"))
    assert len(stock) == 2 and ours == stock


def test_the_last_step_is_evaluated(data, tmp_path):
    result = train(run_config(data, **{"training.eval_frequency": 1000}), tmp_path)
    assert result.best_step == result.last_step == 15
    assert contents(tmp_path / "model-best") == contents(tmp_path / "model-last")
    nlp = spacy.load(tmp_path / "model-best")
    scores = nlp.evaluate(spacy.training.Corpus(data / "dev.spacy")(nlp))
    meta = json.loads((tmp_path / "model-best" / "meta.json").read_text())
    assert meta["performance"]["cats_score"] == pytest.approx(scores["cats_score"])
    assert result.best_score == pytest.approx(scores["cats_score"])


@pytest.mark.parametrize("name", ["eval_frequency", "accumulate_gradient"])
def test_a_count_of_zero_is_refused(name, data, tmp_path):
    with pytest.raises(ConfigError, match=f"training.{name} is 0"):
        train(run_config(data, **{f"training.{name}": 0}), tmp_path)


def test_another_trainer_can_do_the_steps(data, tmp_path):
    calls = []

    class Counting(Trainer):
        def __enter__(self):
            return self

        def __exit__(self, *error):
            calls.append("closed")

        def update(self, batch, dropout, losses):
            calls.append(len(batch))
            super().update(batch, dropout, losses)

    train(run_config(data, **{"training.max_epochs": 1}), tmp_path, trainer=Counting)
    assert calls == [*[3] * 8, "closed"]
