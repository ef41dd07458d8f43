import io
import threading

import numpy
import pytest
import spacy
from spacy.training.initialize import init_nlp
from spacy.training.loop import train as spacy_train

from spacy_membound.errors import BudgetError, DivergedError
from spacy_membound.reporting.history import read_history
from spacy_membound.training.progress import BestRule
from spacy_membound.training.run import train
from spacy_membound.training.session import Trainer
from spacy_membound.units import MiB
from tests.helpers import parameters, tree_rss

from .runs import MODELS, assert_same_models, run_config


def assert_models_are_of_step(folder, step):
    assert spacy.load(folder / "model-last").meta["checkpoint"]["step"] == step
    for model in MODELS:
        assert all(numpy.isfinite(p).all() for p in parameters(spacy.load(folder / model)).values())


def tight_config(data, on_exceed):
    """The test process holds whatever earlier tests have left in it."""
    setting = {"nlp.after_creation.on_exceed": on_exceed}
    return run_config(data, max_memory=str(tree_rss() + 150 * MiB), **setting)


def test_a_loss_that_is_not_finite_stops_at_that_step(data, tmp_path, monkeypatch):
    monkeypatch.setenv("STOP", "7 nan")
    with pytest.raises(DivergedError, match="(?s)Step 7: .*learn_rate.*up to step 5 is kept"):
        train(run_config(data), tmp_path)
    assert_models_are_of_step(tmp_path, 5)
    history = read_history(tmp_path / "log.jsonl")
    assert history.status == "failed" and "Step 7" in history.error


def test_weights_that_a_step_has_ruined_are_not_saved(data, tmp_path):
    class Ruining(Trainer):
        steps = 0

        def __enter__(self):
            return self

        def __exit__(self, *error):
            pass

        def finish_update(self):
            self.session.optimizer.learn_rate = 1e30 if self.steps == 3 else 0.01
            self.steps += 1
            super().finish_update()

    with pytest.raises(DivergedError, match="Step 3: "):
        train(run_config(data), tmp_path, trainer=Ruining, checkpoint_seconds=0)
    assert_models_are_of_step(tmp_path, 2)


def test_on_exceed_stop_saves_the_step_and_resumes(data, tmp_path, monkeypatch):
    monkeypatch.setenv("STOP", "7 allocate")
    with pytest.raises(BudgetError, match='on_exceed is "stop"'):
        train(tight_config(data, "stop"), tmp_path / "out")
    assert_models_are_of_step(tmp_path / "out", 7)
    history = read_history(tmp_path / "out" / "log.jsonl")
    assert history.status == "interrupted" and history.over_budget[-1]["step"] == 7
    assert train(run_config(data), tmp_path / "out", resume=True).last_step == 15


@pytest.mark.parametrize("command", ["membound train", "spacy train"])
def test_passing_the_budget_is_logged_within_a_step(command, data, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("STOP", "7 allocate")
    if command == "spacy train":
        spacy_train(init_nlp(tight_config(data, "warn")), tmp_path, stdout=io.StringIO())
    else:
        train(tight_config(data, "warn"), tmp_path)
    history = read_history(tmp_path / "log.jsonl")
    event = history.over_budget[0]
    assert (event["step"], event["phase"], history.status) == (7, "train", "finished")
    assert event["host"] > event["max_memory"]
    said = capsys.readouterr().err
    assert said.count("Peak memory") == 1 and "over the budget" in said.splitlines()[-1]


def test_a_thread_can_train_without_a_word(data, whole, tmp_path, capsys):
    capsys.readouterr()
    thread = threading.Thread(target=train, args=(run_config(data), tmp_path), kwargs={"quiet": 1})
    thread.start()
    thread.join()
    assert_same_models(tmp_path, whole)
    said = capsys.readouterr()
    assert said.out == "" and "ℹ" not in said.err


def test_a_converging_model_is_not_set_back_by_the_noise_of_a_small_dev_set():
    results = [(0.5, 0), (0.9, 100), (0.88, 200)]
    # The standard error of 0.9 over 100 documents is 0.03.
    assert BestRule(n_docs=100).accepts(0.871, results)
    assert not BestRule(n_docs=100).accepts(0.869, results)
    assert not BestRule().accepts(0.899, results) and BestRule().accepts(0.9, results)
