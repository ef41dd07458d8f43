import json
import os
import shutil
import sys
from pathlib import Path

import spacy
from sklearn.metrics import accuracy_score

from scripts.set_aside import claim
from tests.helpers import ROOT, make_records, run_spacy, small_config, write_docbin, write_jsonl


def test_the_workflow_trains_a_users_stock_config_on_their_data(tmp_path):
    shutil.copy(ROOT / "project.yml", tmp_path)
    shutil.copytree(ROOT / "scripts", tmp_path / "scripts")
    small_config(False, **{"training.max_epochs": 3}).to_disk(tmp_path / "mine.cfg")
    dev = make_records(30, seed=1)
    write_jsonl(tmp_path / "my train.jsonl", make_records(60))
    write_jsonl(tmp_path / "dev.jsonl", dev)
    variables = {"train": "my train.jsonl", "dev": "dev.jsonl", "config": "mine.cfg"}
    flags = [part for name, value in variables.items() for part in (f"--vars.{name}", value)]
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    run_spacy("project", "run", "train", tmp_path, *flags, env={**os.environ, "PATH": path})

    run = tmp_path / "training" / "run"
    docs = spacy.load(run / "model-best").pipe(record["text"] for record in dev)
    accuracy = accuracy_score(
        [r["label"] for r in dev], [max(d.cats, key=d.cats.get) for d in docs]
    )
    assert json.loads((run / "scores.json").read_text())["cats_accuracy"] == accuracy > 0.8
    assert (run / "report.html").exists() and not (tmp_path / "assets").exists()

    run_spacy("package", run / "model-best", tmp_path, "--name", "mine", "--build", "none")
    [meta] = tmp_path.glob("en_mine-*/meta.json")
    assert any("membound" in line for line in json.loads(meta.read_text())["requirements"])


def test_a_run_on_other_inputs_is_set_aside_and_the_same_inputs_resume(tmp_path):
    run = tmp_path / "run"
    claim(run, ["a.cfg"])
    (run / "model").touch()
    claim(run, ["a.cfg"])
    assert (run / "model").exists()
    claim(run, ["b.cfg"])
    assert not (run / "model").exists() and (tmp_path / "run-1" / "model").exists()


def test_debug_data_reads_the_corpus_through_the_store(tmp_path):
    data = write_docbin(tmp_path / "data.spacy", spacy.blank("en"), make_records(30), "abc")
    small_config(**{"paths.train": str(data), "paths.dev": str(data)}).to_disk(tmp_path / "c.cfg")
    output = run_spacy("debug", "data", tmp_path / "c.cfg", "--verbose", check=False).stdout
    assert "30 training docs" in output and "Text Classification: 3 label(s)" in output
