import pytest

from tests.helpers import write_jsonl

from .common import RECORDS


@pytest.fixture
def path(tmp_path, monkeypatch):
    """A small source, and an empty cache beside it."""
    monkeypatch.setenv("SPACY_MEMBOUND_CACHE", str(tmp_path / "cache"))
    return write_jsonl(tmp_path / "a.jsonl", RECORDS)
