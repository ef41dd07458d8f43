import pytest
from spacy.cli import app
from spacy.util import load_config, load_model_from_config
from typer.testing import CliRunner

import spacy_membound.cli.app  # noqa: F401
from spacy_membound import ConfigError
from spacy_membound.config.adapt import adapt
from tests.helpers import REFERENCE, ROOT, run_spacy, small_config

SHIPPED = {
    "linear": [],
    "cnn": ["--preset", "cnn"],
    "truncate": ["--preset", "cnn", "--long-docs", "truncate", "--max-tokens", "512"],
    "window": ["--preset", "cnn", "--long-docs", "window", "--max-tokens", "512"],
}


def membound(*args):
    result = CliRunner().invoke(app, ["membound", *map(str, args)], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result


@pytest.mark.parametrize("name", SHIPPED)
def test_shipped_configs_are_what_init_config_writes(tmp_path, name):
    membound("init-config", tmp_path / "out.cfg", *SHIPPED[name])
    assert load_config(tmp_path / "out.cfg") == load_config(ROOT / "configs" / f"{name}.cfg")


def test_init_config_takes_a_language_labels_and_a_budget(tmp_path):
    path = tmp_path / "out.cfg"
    membound("init-config", path, "--lang", "de", "--multilabel", "--max-memory", "2GB")
    nlp = load_model_from_config(load_config(path), auto_fill=True)
    assert (nlp.lang, nlp.pipe_names) == ("de", ["textcat_multilabel"])
    assert nlp.membound.budget.max_memory == 2 * 10**9


def test_a_config_is_not_overwritten_unasked(tmp_path):
    (tmp_path / "mine.cfg").write_text("mine")
    with pytest.raises(ConfigError, match="--force"):
        membound("init-config", tmp_path / "mine.cfg")
    assert (tmp_path / "mine.cfg").read_text() == "mine"


def test_adapting_keeps_the_model_and_the_batches_and_says_what_changed(tmp_path):
    result = membound("adapt-config", REFERENCE, tmp_path / "out.cfg", "--max-memory", "512MiB")
    old, new = load_config(REFERENCE), load_config(tmp_path / "out.cfg")
    assert new["components"] == old["components"]
    assert {**new["training"], "logger": None} == {**old["training"], "logger": None}
    assert new["nlp"]["after_creation"]["max_memory"] == "512MiB"
    assert new["corpora"]["dev"]["path"] == "${paths.dev}"
    assert "[corpora.train] spacy.Corpus.v1 is now" in result.output
    assert "model-best would be the untrained model" in result.output
    assert adapt(new, None).changes == []


def test_a_config_from_an_old_spacy_is_filled_in():
    config = small_config(False)
    del config["training"]["before_update"], config["nlp"]["vectors"]
    adapted = adapt(config, "1GiB")
    assert adapted.config["training"]["before_update"] is None
    assert not adapted.warnings


def test_a_users_own_callback_keeps_its_place():
    own = {"@callbacks": "spacy.models_with_nvtx_range.v1"}
    config = adapt(small_config(False, **{"nlp.after_creation": own}), "1GiB").config
    assert config["nlp"]["after_creation"] == own
    assert load_model_from_config(config, auto_fill=True).membound.budget.max_memory == 2**30


@pytest.mark.parametrize(
    "change, warning",
    [
        ({"corpora.train.max_length": 500}, "now kept whole"),
        ({"corpora.train.gold_preproc": True}, "gold_preproc"),
        ({"training.max_steps": 5}, "untrained"),
        ({"nlp.pipeline": ["tok2vec", "textcat", "n"], "components.n": {"factory": "ner"}}, '"n"'),
    ],
)
def test_adapting_warns_where_it_cannot_keep_a_promise(change, warning):
    [text] = adapt(small_config(False, **change), None).warnings
    assert warning in text


def test_plain_spacy_train_shows_our_errors_without_a_traceback(tmp_path):
    data = tmp_path / "data.jsonl"
    data.write_text('{"text": "fine", "label": "a"}\n{"text": "cut of\n')
    config = ROOT / "configs" / "linear.cfg"
    result = run_spacy("train", config, "--paths.train", data, "--paths.dev", data, check=False)
    assert result.returncode == 1
    assert "data.jsonl, line 2" in result.stdout and "Traceback" not in result.stdout
