import json
import sys

import pytest

from benchmarks.measure import measure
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
