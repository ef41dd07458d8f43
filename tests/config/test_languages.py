import random
import sys

import pytest
import spacy
from spacy.cli.init_config import fill_config
from spacy.util import load_config

from spacy_membound import ConfigError
from spacy_membound.config.adapt import adapt
from spacy_membound.config.init_config import build_config
from tests.cli.test_configs import membound
from tests.helpers import small_config

PARTIAL = """
[paths]
train = null
dev = null

[nlp]
lang = "zh"
pipeline = ["textcat"]

[components]

[components.textcat]
factory = "textcat"
"""
FILLER = ["这本书", "昨天", "老师说", "我看完", "故事", "结尾", "大家", "一直", "有点", "其实"]
VERDICTS = {"赞": ["精彩", "喜欢", "值得"], "踩": ["无聊", "失望", "糟糕"]}


def reviews(n, seed):
    """Each is one clause without spaces, so a whitespace tokenizer never sees a word twice."""
    rng = random.Random(seed)
    for _ in range(n):
        label = rng.choice(list(VERDICTS))
        yield "".join(rng.sample([*rng.sample(FILLER, 6), rng.choice(VERDICTS[label])], 7)), label


def test_a_chinese_task_is_learnt(tmp_path):
    data = tmp_path / "reviews.csv"
    data.write_text("\n".join(["text,label", *map(",".join, reviews(100, 0))]), encoding="utf8")
    membound("init-config", tmp_path / "c.cfg", "--lang", "zh", "--holdout", 0.2)
    membound(
        "train",
        tmp_path / "c.cfg",
        "-o",
        tmp_path / "run",
        "--paths.train",
        data,
        "--training.max_epochs",
        3,
    )
    nlp = spacy.load(tmp_path / "run" / "model-best")
    right = [nlp(text).cats[label] > 0.5 for text, label in reviews(50, 1)]
    assert sum(right) >= 47


@pytest.mark.parametrize("lang", ["zh", "ja", "th", "ko", "vi", "de", "xx"])
def test_every_language_gets_its_own_defaults(lang):
    defaults, config = (
        spacy.util.get_lang_class(lang).default_config,
        build_config("linear", lang=lang),
    )
    assert config["nlp"]["tokenizer"] == defaults["nlp"]["tokenizer"]
    assert config["initialize"]["tokenizer"] == defaults["initialize"]["tokenizer"]


def test_adapting_fills_in_the_tokenizer_as_spacy_does(tmp_path):
    partial = tmp_path / "partial.cfg"
    partial.write_text(PARTIAL)
    result = membound("adapt-config", partial, tmp_path / "ours.cfg")
    _, stock = fill_config(tmp_path / "stock.cfg", partial, silent=True)
    ours = load_config(tmp_path / "ours.cfg")
    assert ours["nlp"]["tokenizer"] == stock["nlp"]["tokenizer"]
    assert ours["initialize"]["tokenizer"] == stock["initialize"]["tokenizer"]
    assert "spacy.zh.ChineseTokenizer" in result.output


def test_adapting_warns_of_a_whitespace_tokenizer_for_chinese():
    [warning] = adapt(small_config(False, **{"nlp.lang": "zh"}), None).warnings
    assert 'set @tokenizers = "spacy.zh.ChineseTokenizer"' in warning


@pytest.mark.parametrize(
    "lang, module, command",
    [
        ("ja", "sudachipy", "pip install sudachipy sudachidict_core"),
        ("th", "pythainlp", "pip install pythainlp"),
        ("vi", "pyvi", "pip install pyvi"),
        ("ko", "natto", "pip install natto-py"),
    ],
)
def test_a_missing_tokenizer_gives_its_install_command(
    tmp_path, monkeypatch, lang, module, command
):
    monkeypatch.setitem(sys.modules, module, None)
    assert command in membound("init-config", tmp_path / "c.cfg", "--lang", lang).output
    with pytest.raises(ConfigError, match=command):
        membound("train", tmp_path / "c.cfg", "--paths.train", "a.csv")
