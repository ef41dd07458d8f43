"""Large records and pages are read inside the budget, or refused while still inside it."""

import json
import random
import re
import sys
import tracemalloc

import pytest

from benchmarks.measure import measure
from spacy_membound.sources.faults import Faults
from spacy_membound.sources.read import read_records
from spacy_membound.sources.source import MAX_COPIES
from spacy_membound.units import MiB
from tests.cli.test_configs import membound
from tests.helpers import ROOT, make_records, write_jsonl

from .reading import write

CONFIG = ROOT / "configs" / "linear.cfg"
# Long words make few tokens of many bytes, so that the time goes into reading.
WORDS = ["".join(random.Random(i).choices("etaoinshr", k=24)) for i in range(2000)]


def text(n_bytes, seed=0):
    return " ".join(random.Random(seed).choices(WORDS, k=n_bytes // 25))


def run(*args):
    return measure([sys.executable, "-m", "spacy", "membound", *map(str, args)])


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    data = write_jsonl(folder / "data.jsonl", make_records(12))
    paths = ("--paths.train", data, "--paths.dev", data)
    membound("train", CONFIG, "-o", folder / "run", *paths, "--training.max_epochs", 1)
    return folder / "run" / "model-best"


def test_a_long_record_that_does_not_fit_is_refused_inside_the_budget(tmp_path, model):
    data = write(tmp_path / "a.csv", f'id,text\n1,"{text(15_000_000)}, 😀"\n')
    result = run("apply", model, data, tmp_path / "out.jsonl", "--max-memory", "176MiB")
    assert "a.csv, line 2" in result.output and "Set max_memory" in result.output
    assert result.returncode == 1 and result.peak_bytes < 176 * MiB


def test_records_wrapped_in_one_large_object_are_prepared_inside_the_budget(tmp_path):
    rows = [{"text": text(1000, i), "label": "ab"[i % 2]} for i in range(18_000)]
    data = write(tmp_path / "a.json", json.dumps({"version": 1, "data": rows}))
    membound("init-config", tmp_path / "c.cfg", "--holdout", 0.5, "--max-memory", "192MiB")
    result = run("prepare", tmp_path / "c.cfg", "--paths.train", data)
    assert result.returncode == 0 and re.search(r"Documents +9,000 +9,000", result.output)
    assert result.peak_bytes < 192 * MiB


@pytest.fixture(scope="module")
def pandas_file(tmp_path_factory):
    """Its first 1,024 rows are one page of 56 MB."""
    path = tmp_path_factory.mktemp("parquet") / "a.parquet"
    columns = {"text": [text(55_000, i) for i in range(1100)], "label": ["a", "b"] * 550}
    pytest.importorskip("pandas").DataFrame(columns).to_parquet(path)
    return path


@pytest.mark.parametrize("command", ["apply", "prepare"])
def test_huge_parquet_pages_are_refused_with_a_budget_that_works(
    tmp_path, model, pandas_file, command
):
    out, paths = tmp_path / "out.jsonl", ("--paths.train", pandas_file, "--paths.dev", pandas_file)
    args = {
        "apply": (model, pandas_file, out, "--max-memory"),
        "prepare": (CONFIG, *paths, "--nlp.after_creation.max_memory"),
    }[command]
    refused = run(command, *args, "256MiB")
    assert refused.returncode == 1 and refused.peak_bytes < 256 * MiB
    budget = int(re.search(r'max_memory = "(\d+)MiB"', refused.output)[1])
    result = run(command, *args, f"{budget}MiB")
    assert result.returncode == 0 and "1,100" in result.output, result.output
    assert result.peak_bytes < budget * MiB


FORMS = {
    "a.jsonl": lambda t: (json.dumps({"text": t}, ensure_ascii=False) + "\n") * 3,
    "escaped.jsonl": lambda t: (json.dumps({"text": t}) + "\n") * 3,
    "a.json": lambda t: json.dumps([{"text": t}] * 3, ensure_ascii=False),
    "a.csv": lambda t: "id,text\n" + f"1,{t}\n" * 3,
    "quoted.csv": lambda t: "id,text\n" + f'1,"a ""b"", {t}"\n' * 3,
    "lines": lambda t: f"{t}\n" * 3,
}


@pytest.mark.parametrize("name", FORMS)
def test_reading_holds_one_record_at_a_time(tmp_path, name):
    size = 4 * MiB
    path = write(tmp_path / name, FORMS[name](text(size - 100) + "😀"))
    tracemalloc.start()
    try:
        records = read_records(path, labelled=False, faults=Faults())
        assert list(map(lambda record: record.text[-1], records)) == ["😀"] * 3  # noqa: C417
        assert tracemalloc.get_traced_memory()[1] < (MAX_COPIES + 0.6) * size
    finally:
        tracemalloc.stop()
