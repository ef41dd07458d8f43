"""Whole commands in a subprocess: each stays under its budget, or is refused under it."""

import random
import re
import sys

from benchmarks.measure import measure
from spacy_membound.units import MiB
from tests.helpers import small_config, write_jsonl

SENTENCE = "The People of the town voted for a new law "


def write(tmp_path, records):
    write_jsonl(tmp_path / "train.jsonl", records)
    write_jsonl(tmp_path / "dev.jsonl", [{"text": "a law", "label": x} for x in "ab"])


def run(tmp_path, mib, reader=(), *, max_epochs=-1, command=("train",)):
    """One step of a small model. The cache is cold at a test's first run."""
    config = small_config(max_memory=f"{mib}MiB")
    config["paths"].update(train="train.jsonl", dev="dev.jsonl")
    config["training"].update(max_steps=1, max_epochs=max_epochs)
    config["corpora"]["train"].update(reader)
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
    write(tmp_path, documents(100_000))
    if (result := run(tmp_path, 256, LOWER_CASE)).returncode:
        run(tmp_path, named_budget(result), LOWER_CASE).check()


def test_an_augmenter_is_refused_millions_of_tokens_under_the_budget(tmp_path):
    write(tmp_path, documents(2_500_000))
    result = run(tmp_path, 256, LOWER_CASE)
    assert named_budget(result) > 1556 and "augmenter" in result.output


def test_eight_million_windows_train_in_the_budget_unless_spacy_must_list_them(tmp_path):
    write(tmp_path, [{"text": SENTENCE * 10_000, "label": "ab"[i % 2]} for i in range(80)])
    windows = {"long_docs": "window", "max_tokens": 128, "stride": 1}
    assert "max_epochs = -1" in run(tmp_path, 256, windows, max_epochs=1).output
    run(tmp_path, 256, windows).check()
    run(tmp_path, 256, windows, command=("membound", "plan")).check()


def test_many_distinct_words_are_tokenised_or_refused_under_a_tight_budget(tmp_path):
    rng = random.Random(0)
    texts = (" ".join(f"w{rng.getrandbits(24):x}" for _ in range(100)) for _ in range(600))
    write(tmp_path, [{"text": text, "label": "ab"[i % 2]} for i, text in enumerate(texts)])
    if (result := run(tmp_path, 136)).returncode:
        run(tmp_path, named_budget(result)).check()
