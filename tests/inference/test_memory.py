"""Whole commands in a subprocess, on documents that stock would need gigabytes for."""

import json
import sys

import pytest
import spacy
import srsly

from benchmarks.measure import measure
from spacy_membound.config.files import load_config
from spacy_membound.units import MiB
from tests.helpers import REFERENCE, make_records, write_jsonl

from .support import assert_found, plant_evidence, train


def run_within(mib, *args):
    result = measure([sys.executable, "-m", "spacy", "membound", *args, f"--max-memory={mib}MiB"])
    assert result.returncode == 0, result.output
    assert result.peak_bytes < mib * MiB


@pytest.mark.parametrize("model", ["linear", "reference"])
def test_evidence_in_200_000_tokens_is_the_top_passage_in_384_mib(model, linear, tmp_path):
    if model == "reference":
        train(load_config(REFERENCE), make_records(45), epochs=3).to_disk(tmp_path / "model")
    text, offset = plant_evidence(200_000)
    data, out = write_jsonl(tmp_path / "in.jsonl", [{"text": text}]), tmp_path / "out.jsonl"
    folder = linear if model == "linear" else tmp_path / "model"
    run_within(384, "explain", folder, data, out, "--label=b")
    assert_found(json.loads(out.read_text()), text, offset)


def test_2_500_000_tokens_behind_a_sentencizer_are_classified_in_256_mib(linear, tmp_path):
    nlp = spacy.load(linear)
    nlp.add_pipe("sentencizer", first=True)
    nlp.to_disk(tmp_path / "model")
    text = "we topicb1 of the law and people topicb0 year . " * 250_000
    data, out = write_jsonl(tmp_path / "in.jsonl", [{"text": text}]), tmp_path / "out.jsonl"
    run_within(256, "apply", tmp_path / "model", data, out)
    assert [row["label"] for row in srsly.read_jsonl(out)] == ["b"]


def test_three_15_mb_records_with_an_emoji_are_classified_in_256_mib(linear, tmp_path):
    filler = " notwithstanding-" * 882_000
    records = [{"text": f"topic{label}0 topic{label}1 😀{filler}"} for label in "abc"]
    data, out = write_jsonl(tmp_path / "in.jsonl", records), tmp_path / "out.jsonl"
    run_within(256, "apply", linear, data, out)
    assert [row["label"] for row in srsly.read_jsonl(out)] == [*"abc"]
