"""Whole commands in a subprocess: each stays under its budget, or is refused under it."""

import random
import re
import sys

import pytest

from benchmarks.measure import measure
from spacy_membound.config.init_config import build_config
from spacy_membound.units import MiB
from tests.helpers import write_jsonl

SENTENCE = "The People of the town voted for a new law "


def train(tmp_path, records, mib, reader=None, command=("train",)):
    """One step of the linear preset from a cold cache. The dev data is tiny."""
    if records:
        write_jsonl(tmp_path / "train.jsonl", records)
        write_jsonl(tmp_path / "dev.jsonl", [{"text": "a law", "label": x} for x in "ab"])
    config = build_config("linear", max_memory=f"{mib}MiB")
    config["paths"].update(train="train.jsonl", dev="dev.jsonl")
    config["training"].update(max_steps=1, max_epochs=-1)
    config["corpora"]["train"].update(reader or {})
    config.to_disk(tmp_path / "config.cfg", interpolate=False)
    argv = [sys.executable, "-m", "spacy", *command, "config.cfg"]
    result = measure(argv, cwd=tmp_path, env={"SPACY_MEMBOUND_CACHE": str(tmp_path / "cache")})
    assert result.peak_bytes < mib * MiB, result.output
    return result


def named_budget(result):
    assert result.returncode != 0
    return int(re.findall(r'max_memory = "(\d+)MiB"', result.output)[-1])


def documents(n_tokens):
    return [{"text": SENTENCE * (n_tokens // 10), "label": "a"}, {"text": "b", "label": "b"}]


LOWER_CASE = {"augmenter": {"@augmenters": "spacy.lower_case.v1", "level": 1.0}}


def test_an_augmenter_runs_on_100_000_tokens_in_the_budget_or_the_one_named(tmp_path):
    result = train(tmp_path, documents(100_000), 256, LOWER_CASE)
    if result.returncode:
        train(tmp_path, None, named_budget(result), LOWER_CASE).check()


def test_an_augmenter_is_refused_millions_of_tokens_under_the_budget(tmp_path):
    result = train(tmp_path, documents(2_500_000), 256, LOWER_CASE)
    assert named_budget(result) > 1556 and "augmenter" in result.output


@pytest.mark.parametrize("command", [("membound", "plan")])
def test_eight_million_windows_are_planned_in_the_budget(tmp_path, command):
    windows = {"long_docs": "window", "max_tokens": 128, "stride": 1}
    records = [{"text": SENTENCE * 10_000, "label": "ab"[i % 2]} for i in range(80)]
    assert "7,989,840" in train(tmp_path, records, 256, windows, command).check().output


def test_many_distinct_words_are_tokenised_or_refused_under_a_tight_budget(tmp_path):
    rng = random.Random(0)
    texts = (" ".join(f"w{rng.getrandbits(24):x}" for _ in range(100)) for _ in range(600))
    records = [{"text": text, "label": "ab"[i % 2]} for i, text in enumerate(texts)]
    result = train(tmp_path, records, 136)
    if result.returncode:
        train(tmp_path, None, named_budget(result)).check()
