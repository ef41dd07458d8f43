import errno
import os
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import spacy
from spacy.lookups import Lookups

from spacy_membound.errors import ConfigError, DataError
from spacy_membound.sources.record import ReadOptions
from spacy_membound.store import cache, files, keys
from spacy_membound.store.cache import open_store
from spacy_membound.store.keys import tokenizer_key
from tests.helpers import write_jsonl

from .common import RECORDS, CommaTokenizer, assert_holds

NLP = spacy.blank("en")


@pytest.fixture
def builds(monkeypatch):
    calls, write = [], cache.write_records
    monkeypatch.setattr(cache, "write_records", lambda *a, **k: calls.append(write(*a, **k)))
    return calls


def flip_a_bit(file):
    data = bytearray(file.read_bytes())
    data[len(data) // 2] ^= 1
    file.write_bytes(data)


def test_a_moved_or_touched_source_keeps_its_store(path, builds):
    store = open_store(path, NLP)
    assert open_store(path, NLP) is store
    os.utime(path, (0, 0))
    moved = open_store(path.rename(path.with_name("b.jsonl")), NLP)
    assert (moved.key, len(builds)) == (store.key, 1)
    assert moved.place(0) == f"{path.with_name('b.jsonl')}, line 1"


def test_an_untouched_source_is_not_read_again(path, monkeypatch):
    time.sleep(0.1)
    key = open_store(path, NLP).key
    monkeypatch.setattr(keys, "_hash_file", None)
    monkeypatch.setattr(cache, "read_records", None)
    assert open_store(path, NLP).key == key


def test_an_edit_that_keeps_size_and_date_is_noticed(path):
    time.sleep(0.1)
    open_store(path, NLP)
    status = path.stat()
    write_jsonl(path, RECORDS[::-1])
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert_holds(open_store(path, NLP), NLP, RECORDS[::-1])


def test_a_source_that_changes_during_the_build_is_refused(path, monkeypatch):
    write = cache.write_records
    monkeypatch.setattr(
        cache, "write_records", lambda *a, **k: (write_jsonl(path, RECORDS[:3]), write(*a, **k))
    )
    with pytest.raises(DataError, match="changed while"):
        open_store(path, NLP)


def test_whatever_changes_the_tokens_changes_the_key():
    nlp = spacy.blank("en")
    seen = [tokenizer_key(nlp), tokenizer_key(spacy.blank("xx"))]
    nlp.tokenizer.add_special_case("zz", [{"ORTH": "z"}, {"ORTH": "z"}])
    seen.append(tokenizer_key(nlp))
    nlp.tokenizer.infix_finditer = None
    seen.append(tokenizer_key(nlp))
    nlp.vocab["colour"].norm_ = "color"
    seen.append(tokenizer_key(nlp))
    for mark in ",;":
        nlp.tokenizer = CommaTokenizer(nlp.vocab, mark)
        seen.append(tokenizer_key(nlp))
    assert len(set(seen)) == len(seen)


@spacy.registry.misc("tests.norm_lookups.v1")
def norm_lookups():
    lookups = Lookups()
    lookups.add_table("lexeme_norm", {"people": "folk"})
    return lookups


def test_the_key_survives_initialize_save_and_load(path, tmp_path, builds):
    nlp = spacy.blank("en", config={"initialize": {"lookups": {"@misc": "tests.norm_lookups.v1"}}})
    key = open_store(path, nlp).key
    nlp.initialize()
    assert open_store(path, nlp).key == key
    nlp.to_disk(tmp_path / "model")
    loaded = spacy.load(tmp_path / "model")
    assert loaded("people")[0].norm_ == "folk"
    assert_holds(open_store(path, loaded), loaded, RECORDS)
    assert len(builds) == 1


def test_a_limit_counts_texts_and_reads_no_further(path, monkeypatch):
    monkeypatch.setattr(keys, "_hash_file", None)
    records = [RECORDS[0], {"text": "", "label": "only here"}, *RECORDS[1:3]]
    path.write_text(write_jsonl(path, records).read_text() + "{broken\n")
    store = open_store(path, NLP, limit=2)
    assert_holds(store, NLP, records[:3])
    assert store.labels == ["a", "b"]
    assert len(open_store(path, NLP, limit=3)) == 4


def test_damage_to_any_file_is_found_at_open(path):
    folder = open_store(path, NLP).folder
    for file in sorted(folder.iterdir()):
        intact = file.read_bytes()
        for spoil in (flip_a_bit, lambda f: f.write_bytes(f.read_bytes()[:-1]), os.unlink):
            spoil(file)
            assert cache._intact(folder, "") is None, file
            file.write_bytes(intact)
            (folder / files.DAMAGE_MARK).unlink(missing_ok=True)
            assert cache._intact(folder, "") is not None


@pytest.mark.parametrize("always_checked", [files.ALWAYS_CHECK_BYTES, 0])
def test_a_damaged_store_is_rebuilt(path, capsys, monkeypatch, always_checked):
    monkeypatch.setattr(files, "ALWAYS_CHECK_BYTES", always_checked)
    store = open_store(path, NLP)
    flip_a_bit(store.folder / "blocks")
    assert_holds(open_store(path, NLP), NLP, RECORDS)
    assert "Rebuilding" in capsys.readouterr().err


@pytest.mark.parametrize("resident", [0, 1 << 30])
def test_damage_during_a_run_raises_and_marks_the_store(path, monkeypatch, resident):
    monkeypatch.setattr(cache, "resident_bytes", lambda budget: resident)
    store = open_store(path, NLP)
    flip_a_bit(store.folder / "blocks")
    with pytest.raises(DataError, match="damaged"):
        assert_holds(store, NLP, RECORDS)
    assert (store.folder / files.DAMAGE_MARK).exists()


def test_a_full_disk_leaves_nothing_behind(path, tmp_path, monkeypatch):
    def write(self, data):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(DataError, match="disk filled up"):
        patch.setattr(files.Output, "write", write)
        open_store(path, NLP)
    assert not list(tmp_path.glob("cache/stores-*/*/*"))
    assert_holds(open_store(path, NLP), NLP, RECORDS)


def test_a_cache_that_cannot_be_made_names_the_setting(path):
    with pytest.raises(ConfigError, match="cache_dir"):
        open_store(path, NLP, cache_dir=path / "below-a-file")


def test_runs_at_once_build_one_store(path, builds):
    with ThreadPoolExecutor(3) as pool:
        stores = list(pool.map(lambda _: open_store(path, NLP), range(3)))
    assert len(builds) == 1
    for store in stores:
        assert_holds(store, NLP, RECORDS)


def test_skipped_records_are_listed_once_in_every_run(path, capsys, monkeypatch):
    path.write_text(path.read_text() + "{broken\n")
    with pytest.raises(DataError, match="line 61"):
        open_store(path, NLP)
    for _run in range(2):
        monkeypatch.setattr(cache, "_reported", set())
        for _call in range(2):
            open_store(path, NLP, options=ReadOptions(on_error="skip"))
        assert capsys.readouterr().err.count("line 61") == 1


def test_standard_input_is_refused():
    with pytest.raises(DataError, match="stream"):
        open_store("-", NLP)
