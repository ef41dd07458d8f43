import random

import numpy
import pytest
import spacy
from spacy.attrs import IS_ALPHA, LENGTH, LOWER, NORM, SPACY, TAG
from spacy.training import Example

from spacy_membound.batching import batched, cut
from spacy_membound.corpus.examples import ExampleBatch
from spacy_membound.corpus.long_docs import LongDocs
from spacy_membound.corpus.reader import create_corpus
from spacy_membound.store import blocks, documents, writer
from spacy_membound.store.cache import open_store
from spacy_membound.tokens import tokenizer
from spacy_membound.tokens.docs import DocDocuments
from spacy_membound.tokens.documents import Chain
from tests.helpers import make_records, write_jsonl

NLP = spacy.blank("en")
TEXTS = ["", "Ünï 東京 😀 can't\n can", "a", " ", "x" * 300 + " gonna go, go"]
TEXTS += [record["text"] for record in make_records(6) + make_records(1, 900)] + [""]
DOCS = list(NLP.pipe(TEXTS))


@pytest.fixture
def sources(tmp_path, monkeypatch):
    monkeypatch.setattr(blocks, "COMMON_WORDS", 40)
    monkeypatch.setattr(writer, "BLOCK_TOKENS", 100)
    monkeypatch.setattr(documents, "_SHORT_BYTES", 10**6)
    monkeypatch.setattr(documents, "_READ_BYTES", 5000)
    monkeypatch.setattr(tokenizer, "PIECE_CHARS", 700)
    path = write_jsonl(tmp_path / "a.jsonl", [{"text": text, "label": "a"} for text in TEXTS])
    stored = open_store(path, NLP, cache_dir=tmp_path).documents
    monkeypatch.setattr(documents, "_SHORT_BYTES", 0)
    on_disk = open_store(path, NLP, cache_dir=tmp_path / "other").documents
    assert stored.resident_bytes and not on_disk.resident_bytes
    tokenised = tokenizer.FlatTokenizer(NLP).texts(TEXTS)
    return [DocDocuments(DOCS), on_disk, stored, tokenised, Chain([stored[:3], tokenised[3:]])]


@pytest.mark.parametrize("attrs", [[], [LOWER], [SPACY, NORM, LENGTH, IS_ALPHA]])
def test_every_source_gives_the_same_batch_of_stocks_tokens(sources, attrs):
    rng = random.Random(0)
    for n_ranges in [0, 1, 1, 1, 2, 5, 40]:
        docs = rng.choices(range(len(DOCS)), k=n_ranges)
        bounds = [sorted(rng.choices(range(len(DOCS[i]) + 1), k=2)) for i in docs]
        spans = [DOCS[i][start:stop] for i, (start, stop) in zip(docs, bounds)]
        starts, stops = numpy.reshape(bounds, (-1, 2)).T
        batches = [source.read(attrs, docs, starts, stops) for source in sources]
        rows = [r for i, s in zip(docs, spans) for r in _rows(DOCS[i], attrs)[s.start : s.end]]
        for batch in batches:
            assert batch.lengths.tolist() == list(map(len, spans))
            assert batch.text() == "".join(span.text_with_ws for span in spans)
            assert list(zip(batch.words(), batch.values[batch.ids].tolist())) == rows
            assert [batch.array(a).tolist() for a in attrs] == batch.values[batch.ids].T.tolist()
            assert len(batch.values) == len(set(map(repr, rows)))
            assert batch.ids.tolist() == batches[0].ids.tolist()


def _rows(doc, attrs):
    columns = [doc.to_array(attr).tolist() for attr in attrs]
    return [(token.text, [column[token.i] for column in columns]) for token in doc]


def test_selections_and_groups_keep_their_documents(sources, monkeypatch):
    monkeypatch.setattr("spacy_membound.tokens.documents._LOOK_AHEAD", 5)
    for source in sources:
        assert source[::-1][[1, 8]].read([]).text() == TEXTS[-2] + TEXTS[-9]
        seen = []
        for first, group in source.groups(80, max_docs=3):
            assert first == len(seen) and len(group) <= 3
            assert len(group) == 1 or group.lengths.sum() <= 80
            seen += [group.to_doc(i, NLP.vocab).text for i in range(len(group))]
        assert seen == TEXTS


def test_docs_give_their_annotations_and_themselves():
    doc = NLP("can can")
    doc[0].tag_, doc[1].tag_ = "MD", "NN"
    chosen = DocDocuments([DOCS[1], doc])[1:]
    assert chosen.read([TAG]).array(TAG).tolist() == doc.to_array(TAG).tolist()
    assert chosen.original(0) is doc
    assert chosen.excerpts([0], [0], [1]).original(0) is None


@pytest.mark.parametrize("keep, head, tail", [("head", 5, 0), ("tail", 0, 5), ("both", 3, 2)])
def test_any_range_of_a_truncated_document_can_be_read(sources, keep, head, tail):
    pieces = LongDocs("truncate", 5, keep=keep).split(sources[1])
    for i, doc in enumerate(DOCS):
        words = [token.text for token in doc]
        kept = words if len(words) <= 5 else words[:head] + words[len(words) - tail :]
        assert pieces.read([], [i]).words() == kept
        if len(kept) == 5:
            assert pieces.read([], [i, i], [1, 4], [4, 5]).words() == kept[1:]


def test_stored_and_ordinary_examples_may_be_mixed(tmp_path):
    records = [{"text": f"text {i}", "cats": {"ab"[i % 2]: 1.0}} for i in range(4)]
    view = create_corpus(write_jsonl(tmp_path / "a.jsonl", records)).view(NLP)
    ordinary = Example.from_dict(NLP("other"), {"cats": {"a": 0.0, "b": 0.5}})
    stored = ExampleBatch.of([view[3], view[0]])
    mixed = ExampleBatch.of([view[3], view[0], ordinary, view[1]])
    assert (stored.view, mixed.view, mixed.ordinary) == (view, None, [ordinary])
    assert mixed.documents.read([]).text() == "text 3text 0othertext 1"
    truths, known = mixed.targets(["a", "b"])
    assert truths.tolist() == [[0, 1], [1, 0], [0, 0.5], [0, 1]]
    assert known.tolist() == [[0, 1], [1, 0], [1, 1], [0, 1]]
    assert numpy.array_equal(stored.targets(["a", "b"]), [truths[:2], known[:2]])
    assert [example.y.cats for example in mixed[1:3].copies()] == [{"a": 1}, ordinary.y.cats]


@pytest.mark.parametrize("max_items", [0, 1, 3])
def test_arrays_are_cut_where_streams_are(max_items):
    lengths = numpy.random.default_rng(0).integers(0, 14, 300)
    batches = list(batched(lengths.tolist(), 10, weight=int, max_items=max_items))
    assert [lengths[part].tolist() for part in cut(lengths, 10, max_items=max_items)] == batches
    assert list(cut(numpy.array([4, 4, 4, 5]), 10, gap=2)) == [
        slice(0, 2),
        slice(2, 3),
        slice(3, 4),
    ]
