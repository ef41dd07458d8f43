import json

import pytest
import spacy
from spacy.tokens import Doc

from spacy_membound.errors import BudgetError, DataError
from spacy_membound.memory.budget import Budget
from spacy_membound.sources.record import ReadOptions, Record
from spacy_membound.store.cache import open_store
from spacy_membound.tokens import tokenizer
from spacy_membound.tokens.tokenizer import FlatTokenizer, tokenize_long
from spacy_membound.units import MiB
from tests.helpers import write_jsonl

NLP = spacy.blank("en")
FLAT = FlatTokenizer(NLP)
MINIFIED = json.dumps([{"id": i, "tags": ["a"]} for i in range(100_000)], separators=(",", ":"))


@pytest.mark.parametrize("before", [0, 7, 1499, 1500, 4321])
@pytest.mark.parametrize(
    "stretch, refused",
    [
        (MINIFIED[:50_000], False),
        (MINIFIED[:50_001], True),
        ("(" * 3000, False),
        ("(" * 3001, True),
        ("x" * 3000 + "'s!" * 60, True),
        ('("data:image/png;base64,' + "Zm9v+/" * 50_000 + '==")', False),
        ("这家餐厅，很好。" * 20_000, False),
        ("." * 9000, False),
    ],
    ids=range(8),
)
def test_only_stretches_that_take_quadratic_time_are_refused(before, stretch, refused):
    text = ("ab " * before)[:before] + "\n" * bool(before) + stretch + " end"
    fault = FLAT.fault(Record(text, "f", 1))
    assert (fault is not None) == refused
    assert not refused or f"{len(stretch):,} characters" in fault.problem


def test_minified_json_is_refused_by_record_and_can_be_skipped(tmp_path, capsys):
    texts = ["one", MINIFIED, "three"]
    path = write_jsonl(tmp_path / "a.jsonl", [{"text": text, "label": "a"} for text in texts])
    with pytest.raises(
        DataError, match=r"(?s)a.jsonl, line 2: .* limit .* 50,000.*--on-error skip"
    ):
        open_store(path, NLP)
    store = open_store(path, NLP, options=ReadOptions(on_error="skip"))
    assert [store.documents.read([], [i]).text()[:4] for i in (0, 1)] == ["one", "thre"]
    assert "line 2" in capsys.readouterr().err
    with pytest.raises(DataError, match="item 1"):
        FLAT.texts(texts)
    assert FLAT.fault(Record(MINIFIED.replace(",", ", "), "f", 1)) is None


def test_a_stretch_too_large_for_the_budget_is_refused_before_it_is_tokenised(monkeypatch):
    guard = Budget(1 << 40, None, 1).guard
    monkeypatch.setattr(guard, "room", lambda: 100 * MiB)
    with pytest.raises(BudgetError, match="2,000,000 characters of texts, item 0"):
        FlatTokenizer(NLP, guard).texts(["a," * 1_000_000])


def test_a_long_text_holds_each_word_once_and_is_refused_before_they_outgrow_the_budget(
    monkeypatch,
):
    guard = Budget(1 << 40, None, 1).guard
    monkeypatch.setattr(guard, "room", lambda: 2 * MiB)
    small = FlatTokenizer(NLP, guard, share=0.05)
    documents = small.texts([" ".join(f"w{i % 3000}" for i in range(12_000))])
    assert {len(run.table) for run in documents.runs} == {3000} and len(documents.runs) > 5
    with pytest.raises(BudgetError, match="the rest of texts, item 0"):
        small.texts([" ".join(f"w{i}" for i in range(100_000))])


class LimitedTokenizer:
    """Like Sudachi, it makes words of text without spaces, and refuses long input."""

    def __init__(self, vocab, limit):
        self.vocab, self.limit = vocab, limit

    def __call__(self, text):
        if len(text.encode()) > self.limit or "\0" in text:
            raise RuntimeError("Tokenization error")
        words = text.replace("は", "\0は\0").replace("。", "\0。\0").split("\0")[:-1]
        return Doc(self.vocab, words=words, spaces=[False] * len(words))


def test_a_tokenizer_with_an_input_limit_gets_whole_sentences():
    nlp = spacy.blank("xx")
    text = "".join(f"記事{i}は面白い。" for i in range(5000))
    expected = [token.text for token in LimitedTokenizer(nlp.vocab, 10**9)(text)]
    nlp.tokenizer = LimitedTokenizer(nlp.vocab, 49_149)
    assert FlatTokenizer(nlp).texts([text]).read([]).words() == expected
    assert [token.text for token in tokenize_long(nlp, text)] == expected
    with pytest.raises(RuntimeError, match="Tokenization error"):
        tokenize_long(nlp, text + "\0")


def test_chinese_in_pieces_has_stocks_tokens(monkeypatch):
    monkeypatch.setattr(tokenizer, "_SEGMENTER_CHARS", 24)
    nlp = spacy.blank("zh")
    text = "".join(f"第{i}句很好。" + ["", " ", "\n", "\n\n ", "  ok "][i % 5] for i in range(60))
    batch = FlatTokenizer(nlp).texts([text]).read([])
    assert batch.words() == [token.text for token in nlp(text)]
    assert batch.text() == text
