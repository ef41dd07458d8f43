import json
import sys

import pytest
import spacy
from spacy.tokens import DocBin, Span

from benchmarks.measure import measure
from spacy_membound.config.adapt import adapt
from spacy_membound.units import MiB
from tests.helpers import REFERENCE, make_records, run_spacy, small_config, write_jsonl

from .helpers import BOW_V3


def write_config(folder, records, **changes):
    data = str(write_jsonl(folder / "data.jsonl", records))
    settings = {"paths.train": data, "paths.dev": data, "training.max_steps": 10, **changes}
    small_config(**settings).to_disk(folder / "config.cfg", interpolate=False)
    return folder / "config.cfg"


@pytest.mark.skipif(sys.platform != "linux", reason="the plan's constants are Linux's")
def test_the_plan_is_close_to_the_measured_peak(tmp_path):
    labels = [f"label{i}" for i in range(40)]
    config = write_config(tmp_path, make_records(80, 500, labels), **BOW_V3)
    shown = run_spacy("membound", "plan", config, "-o", tmp_path / "plan.json").stdout
    plan = json.loads((tmp_path / "plan.json").read_text())
    run = measure([sys.executable, "-m", "spacy", "train", config, "-o", tmp_path / "out"]).check()
    assert plan["fits"]
    assert plan["peak_bytes"] == pytest.approx(run.peak_bytes, rel=0.15)
    assert plan["smallest_max_memory"] < plan["max_memory"]
    assert plan["steps"] == 10
    assert "bag-of-words table of 40 labels" in shown
    assert "Planned peak" in run.output


def test_what_cannot_fit_is_reported_by_plan_and_refused_by_train(tmp_path):
    labels = [f"label{i}" for i in range(1200)]
    config = write_config(tmp_path, make_records(1200, 8, labels), **BOW_V3)
    output = run_spacy("membound", "plan", config, "--json").stdout
    assert json.loads(output[output.index("{\n") :])["fits"] is False
    run = measure([sys.executable, "-m", "spacy", "train", config])
    assert run.returncode == 1
    assert run.peak_bytes < 2**30
    assert "bag-of-words table of 1,200 labels" in run.output
    assert "Traceback" not in run.output


def test_a_stock_config_is_pointed_to_adapt_config():
    result = run_spacy("membound", "plan", REFERENCE, check=False)
    assert result.returncode == 1
    assert "adapt-config" in result.stdout
    assert "Traceback" not in result.stdout


def write_ner_config(folder, embed_size):
    """An adapted config that trains `ner` beside the classifier, and so keeps spaCy's reader."""
    nlp, docs = spacy.blank("en"), DocBin()
    for record in make_records(60, 100):
        doc = nlp(record["text"])
        doc.cats = {label: float(label == record["label"]) for label in "abc"}
        doc.ents = [Span(doc, 0, 1, "THING")]
        docs.add(doc)
    docs.to_disk(folder / "data.spacy")
    paths = dict.fromkeys(["paths.train", "paths.dev"], str(folder / "data.spacy"))
    config = small_config(False, **paths, **{"training.max_steps": 2, "training.batcher.size": 20})
    nlp.add_pipe("ner", config={"model": {"tok2vec": {"embed_size": embed_size}}})
    config["components"]["ner"] = nlp.config["components"]["ner"]
    config["nlp"]["pipeline"].append("ner")
    adapt(config, "512MiB").config.to_disk(folder / "config.cfg", interpolate=False)
    return folder / "config.cfg"


@pytest.mark.skipif(sys.platform != "linux", reason="the plan's constants are Linux's")
def test_ner_beside_a_classifier_is_planned_from_spacys_reader(tmp_path):
    config = write_ner_config(tmp_path, 20_000)
    run_spacy("membound", "plan", config, "-o", tmp_path / "plan.json")
    plan = json.loads((tmp_path / "plan.json").read_text())
    run = measure([sys.executable, "-m", "spacy", "train", config, "-o", tmp_path / "out"]).check()
    assert plan["fits"]
    assert plan["peak_bytes"] == pytest.approx(run.peak_bytes, rel=0.15)


def test_an_ner_with_gigabytes_of_embeddings_is_refused_under_the_budget(tmp_path):
    run = measure([sys.executable, "-m", "spacy", "train", write_ner_config(tmp_path, 2_000_000)])
    assert run.returncode == 1
    assert "ner: hashembed table" in run.output
    assert run.peak_bytes < 512 * MiB
