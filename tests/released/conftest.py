"""What commit b33d7dd saved. make.py says how it was made."""

import json
import platform
import tarfile
from pathlib import Path

import pytest


@pytest.fixture
def released(tmp_path, monkeypatch):
    """The working folder, which holds a fresh copy."""
    with tarfile.open(Path(__file__).with_name("b33d7dd.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    made = json.loads((tmp_path / "made.json").read_text())
    if made["python"].split(".")[:2] != list(platform.python_version_tuple()[:2]):
        # That release fingerprinted bytecode, so its runs need the Python that began them.
        target = "spacy_membound.training.checkpoint.released.tokenizer_key"
        monkeypatch.setattr(target, lambda *_: made["tokenizer_key"])
    return tmp_path
