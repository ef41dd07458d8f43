from importlib.util import find_spec

import pytest

# These run in an environment of their own: thinc imports PyTorch wherever it is installed.
collect_ignore_glob = [] if find_spec("spacy_transformers") else ["*.py"]


@pytest.fixture(scope="session")
def tiny_bert(tmp_path_factory):
    """The folder of a small random BERT, with Hugging Face's usual dropout."""
    from tests.transformer.support import write_bert

    return write_bert(tmp_path_factory.mktemp("bert"))
