import subprocess
import sys
from collections import Counter

import numpy
import psutil
import pytest
import spacy
import srsly
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.naive_bayes import MultinomialNB
from sklearn.pipeline import make_pipeline
from spacy.tokens import DocBin

from benchmarks import synthetic
from benchmarks.measure import measure
from benchmarks.speed import split_times
from benchmarks.synthetic import write_corpus
from spacy_membound.units import MiB

HOLD = "import time; block = b'x' * (100 << 20); time.sleep({})"


def python(code):
    return [sys.executable, "-S", "-c", code]


def read_docs(path):
    return list(DocBin().from_disk(path).get_docs(spacy.blank("en").vocab))


def test_peak_leaves_out_the_callers_memory():
    result = measure(python("print('hello'); raise SystemExit(3)"))
    assert (result.returncode, result.output) == (3, "hello\n")
    assert result.peak_bytes < 40 * MiB < psutil.Process().memory_info().rss


def test_peak_counts_a_spike_between_samples():
    assert 100 * MiB < measure(python(HOLD.format(0)), interval=1).peak_bytes < 140 * MiB


def test_peak_sums_the_process_tree():
    child = python("block = b'x' * (100 << 20); print(flush=True); input()")
    parent = (
        "import time; from subprocess import PIPE, Popen\n"
        f"children = [Popen({child}, stdin=PIPE, stdout=PIPE) for _ in range(2)]\n"
        "[child.stdout.readline() for child in children]; time.sleep(1)\n"
        "[child.communicate(b'\\n') for child in children]"
    )
    assert 200 * MiB < measure(python(parent)).check().peak_bytes < 280 * MiB


def test_timeout_stops_the_command():
    with pytest.raises(subprocess.TimeoutExpired):
        measure(python(HOLD.format(600)), timeout=0.2)


def test_speeds_leave_out_start_up_and_keep_evaluation_apart():
    ends = [(100, True), (102, False), (104, False), (111, True), (113, False), (122, True)]
    steps = [{"time": time, "evaluated": evaluated} for time, evaluated in ends]
    assert split_times(steps) == (2, 6)


@pytest.mark.parametrize("words", [(), ("a", "cant", "vs", "Jan", "agent", "New-York", "café")])
def test_docbin_is_what_spacy_makes_of_the_text(tmp_path, words):
    options = {"n_docs": 20, "length": 1000, "new_word_rate": 0.1, "words": words}
    docs = read_docs(write_corpus(tmp_path / "a.spacy", **options))
    records = list(srsly.read_jsonl(write_corpus(tmp_path / "a.jsonl", **options)))
    assert len(docs) == len(records) == 20
    nlp, attrs = spacy.blank("en"), DocBin().attrs
    for doc, record in zip(docs, records):
        assert len(doc) == 1000 and doc.text == record["text"]
        numpy.testing.assert_array_equal(doc.to_array(attrs), nlp(doc.text).to_array(attrs))
        assert [label for label, value in doc.cats.items() if value] == [record["label"]]


def test_a_folder_holds_the_same_documents_as_a_file(tmp_path, monkeypatch):
    monkeypatch.setattr(synthetic, "TOKENS_PER_FILE", 2000)
    options = {"n_docs": 250, "length": 20, "long_tail": True}
    whole = read_docs(write_corpus(tmp_path / "a.spacy", **options))
    files = sorted(write_corpus(tmp_path / "a", **options).iterdir())
    assert len(files) == 3
    assert [doc.text for file in files for doc in read_docs(file)] == [doc.text for doc in whole]
    lengths = [len(doc) for doc in whole]
    assert max(lengths) == 500 and numpy.mean(lengths) == pytest.approx(20, rel=0.02)


def test_labels_carry_over_to_another_seed_and_new_words_do_not(tmp_path):
    train, dev = (
        list(srsly.read_jsonl(write_corpus(path, n_docs=130, length=1000, seed=seed)))
        for seed, path in enumerate([tmp_path / "train.jsonl", tmp_path / "dev.jsonl"])
    )
    model = make_pipeline(CountVectorizer(min_df=5), MultinomialNB())
    model.fit([r["text"] for r in train], [r["label"] for r in train])
    assert model.score([r["text"] for r in dev], [r["label"] for r in dev]) > 0.9
    counts = Counter(word for r in train + dev for word in r["text"].split())
    long_singletons = sum(n == 1 and len(word) >= 10 for word, n in counts.items())
    assert long_singletons > 0.9 * 260_000 * synthetic.NEW_WORD_RATE
