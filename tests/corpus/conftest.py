import pytest
import spacy

from tests.helpers import make_records, write_docbin


@pytest.fixture(scope="module")
def nlp():
    return spacy.blank("en")


@pytest.fixture(scope="module")
def docbin(tmp_path_factory, nlp):
    path = tmp_path_factory.mktemp("data") / "train.spacy"
    return write_docbin(path, nlp, make_records(60), "abc")
