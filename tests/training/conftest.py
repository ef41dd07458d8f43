import pytest

from spacy_membound.training.run import train

from .runs import Crash, run_config, write_docs


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    write_docs(folder / "train.spacy", 24, seed=0)
    write_docs(folder / "dev.spacy", 12, seed=1)
    return folder


@pytest.fixture(scope="session")
def whole(data, tmp_path_factory):
    """`run_config(data)`, never stopped: 16 steps in two epochs."""
    folder = tmp_path_factory.mktemp("whole")
    train(run_config(data), folder)
    return folder


@pytest.fixture
def crash(monkeypatch):
    """Train, and fail before the given step."""

    def train_until(step, config, folder, **options):
        monkeypatch.setenv("STOP", f"{step} crash")
        with pytest.raises(Crash):
            train(config, folder, **options)
        monkeypatch.delenv("STOP")

    return train_until
