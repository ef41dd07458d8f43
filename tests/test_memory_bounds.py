"""Whole commands in a subprocess, at sizes where stock spaCy would be far over the budget."""

import json
import re
import sys

import pytest

from benchmarks.measure import measure
from benchmarks.synthetic import write_corpus
from spacy_membound.config.adapt import adapt
from spacy_membound.config.files import load_config
from spacy_membound.units import MiB
from tests.helpers import REFERENCE, make_records, run_spacy, small_config, write_jsonl


def train(tmp_path, config):
    config.to_disk(tmp_path / "config.cfg")
    command = ["-m", "spacy", "train", str(tmp_path / "config.cfg"), "-o", str(tmp_path / "out")]
    result = measure([sys.executable, *command])
    assert result.returncode == 0, result.output
    return result


def test_a_long_document_trains_inside_the_budget(tmp_path):
    # Stock needs 22 KB a token for one update: over 2 GB here.
    data = tmp_path / "long.spacy"
    write_corpus(data, n_docs=2, length=100_000, n_labels=2)
    overrides = {"paths.train": str(data), "paths.dev": str(data), "training.max_steps": 1}
    config = adapt(load_config(REFERENCE, overrides), "320MiB").config
    assert train(tmp_path, config).peak_bytes < 320 * MiB


def test_a_large_corpus_trains_and_is_evaluated_inside_the_budget(tmp_path):
    # Stock needs 487 bytes a training token, and more to evaluate it: over 1 GB here.
    data = tmp_path / "large.spacy"
    write_corpus(data, n_docs=1000, length=2000)
    dotted = {"paths.train": str(data), "paths.dev": str(data), "training.max_steps": 5}
    assert train(tmp_path, small_config(max_memory="300MiB", **dotted)).peak_bytes < 300 * MiB


def test_memory_after_epoch_ten_is_that_after_epoch_two(tmp_path):
    data = tmp_path / "data.spacy"
    write_corpus(data, n_docs=26, length=1000)
    dotted = {"paths.train": str(data), "paths.dev": str(data), "training.max_epochs": 11}
    config = small_config(**dotted, **{"training.eval_frequency": 26})
    config["training"]["before_update"] = {"@callbacks": "record_memory"}
    config.to_disk(tmp_path / "config.cfg")
    (tmp_path / "code.py").write_text(
        "import json, pathlib, psutil, spacy\n"
        "seen = {}\n"
        "def record(nlp, info):\n"
        "    seen.setdefault(info['epoch'], psutil.Process().memory_info().rss)\n"
        "    pathlib.Path('seen.json').write_text(json.dumps(seen))\n"
        "spacy.registry.callbacks.register('record_memory', func=lambda: record)\n"
    )
    command = [sys.executable, "-m", "spacy", "train", "config.cfg", "--code", "code.py"]
    result = measure(command, cwd=tmp_path)
    assert result.returncode == 0, result.output
    seen = json.loads((tmp_path / "seen.json").read_text())
    assert seen["10"] < 1.05 * seen["2"]


def test_one_batch_of_many_tiny_documents_runs_or_is_refused_under_the_budget(tmp_path):
    data = write_corpus(tmp_path / "tiny.jsonl", n_docs=100_000, length=5, n_labels=3)
    dev = write_corpus(tmp_path / "dev.jsonl", n_docs=30, length=5, n_labels=3, seed=1)
    dotted = {"paths.train": str(data), "paths.dev": str(dev), "training.max_epochs": 1}
    config = small_config(**dotted, **{"training.batcher.size": 100_000})
    config["nlp"]["pipeline"] = ["textcat"]
    textcat = config["components"]["textcat"]
    textcat["model"] = textcat["model"]["linear_model"]
    del config["components"]["tok2vec"]

    def run(mebibytes):
        config["nlp"]["after_creation"]["max_memory"] = f"{mebibytes}MiB"
        config.to_disk(tmp_path / "config.cfg")
        result = measure([sys.executable, "-m", "spacy", "train", tmp_path / "config.cfg"])
        assert result.peak_bytes < mebibytes * MiB, result.output
        return result

    first = run(144)
    if first.returncode:
        run(int(re.search(r'max_memory = "(\d+)MiB"', first.output)[1])).check()


SPIKE = """
import spacy

def spike(nlp, info):
    print("step", info["step"], flush=True)
    if info["step"] == 3:
        len(b"x" * (info["step"] * 100 << 20))

spacy.registry.callbacks.register("spike", func=lambda: spike)
"""


@pytest.mark.parametrize("on_exceed", ["warn", "stop"])
def test_a_callback_that_passes_the_budget_is_reported_within_its_step(tmp_path, on_exceed):
    data = str(write_jsonl(tmp_path / "data.jsonl", make_records(30)))
    dotted = {"paths.train": data, "paths.dev": data, "training.max_steps": 6}
    config = small_config(max_memory="300MiB", **dotted)
    config["nlp"]["after_creation"]["on_exceed"] = on_exceed
    config["training"]["before_update"] = {"@callbacks": "spike"}
    config.to_disk(tmp_path / "config.cfg")
    (tmp_path / "code.py").write_text(SPIKE)
    args = ("train", "config.cfg", "--code", "code.py", "-o", "out")
    result = run_spacy(*args, check=False, cwd=tmp_path)
    before, _, after = result.stdout.partition("step 3\n")
    assert "over max_memory" not in before
    assert 'in phase "train", which is over max_memory (300 MiB)' in after.partition("step 4")[0]
    assert re.search(r"Peak memory: 4\d\d MiB, which is over the budget", after)
    assert (result.returncode == 0) == ("step 4" in after) == (on_exceed == "warn")
    assert (tmp_path / "out" / "model-last" / "meta.json").exists()
