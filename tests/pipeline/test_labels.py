"""However training data arrives, a label that the model lacks is learnt, refused or named."""

import pytest
import srsly
from spacy.training import Example
from spacy.training.initialize import init_nlp
from spacy.util import registry

from spacy_membound import DataError
from spacy_membound.training.run import train
from tests.helpers import make_records, small_config, write_jsonl


def config_for(tmp_path, labels, **dotted):
    path = str(write_jsonl(tmp_path / f"{labels}.jsonl", make_records(9, 5, labels)))
    return small_config(**{"paths.train": path, "paths.dev": path, **dotted})


def test_a_sourced_classifier_refuses_a_new_label(tmp_path):
    init_nlp(config_for(tmp_path, "ab")).to_disk(tmp_path / "old")
    sourced = {f"components.{n}": {"source": str(tmp_path / "old")} for n in ("tok2vec", "textcat")}
    with pytest.raises(DataError, match='lacks: "z".*\n.*--from'):
        init_nlp(config_for(tmp_path, "abz", **sourced))
    assert init_nlp(config_for(tmp_path, "ba", **sourced)).get_pipe("textcat").labels == ("a", "b")


@pytest.mark.parametrize("from_file", [False, True])
def test_a_label_that_the_config_leaves_out_is_named(tmp_path, capsys, from_file):
    labels = ["a", "b"]
    if from_file:
        srsly.write_json(tmp_path / "labels.json", labels)
        labels = {"@readers": "spacy.read_labels.v1", "path": str(tmp_path / "labels.json")}
    init_nlp(
        config_for(tmp_path, "abz", **{"initialize.components": {"textcat": {"labels": labels}}})
    )
    assert 'lacks: "z". They are not learnt' in capsys.readouterr().err


@registry.readers("tests.late_label")
def late_label():
    def read(nlp):
        for i, label in enumerate("ab" * 52 + "zzab"):
            cats = {"a": 0.0, "b": 0.0, label: 1.0}
            yield Example.from_dict(nlp.make_doc(f"text {i}"), {"cats": cats})

    return read


def test_a_label_that_comes_late_in_a_stream_is_named_once(tmp_path, capsys):
    dotted = {
        "corpora.train": {"@readers": "tests.late_label"},
        "training.batcher": {"@batchers": "spacy.batch_by_sequence.v1", "size": 105},
        "training.max_epochs": -1,
        "training.max_steps": 2,
    }
    train(config_for(tmp_path, "ab", **dotted), tmp_path / "run")
    assert capsys.readouterr().err.count('lacks: "z"') == 1


def test_integer_keys_are_named(tmp_path, capsys):
    nlp = init_nlp(config_for(tmp_path, "01"))
    nlp.update([Example.from_dict(nlp.make_doc("a"), {"cats": {0: 0.0, 1: 1.0}})])
    assert "lacks: 1. They are not learnt.\n  A label is a string" in capsys.readouterr().err
