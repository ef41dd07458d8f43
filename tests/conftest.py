import os

import pytest
from thinc.util import has_cupy_gpu


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Keep the stores that tests build, in subprocesses too, out of the user's cache."""
    os.environ["SPACY_MEMBOUND_CACHE"] = str(tmp_path_factory.mktemp("cache"))


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not has_cupy_gpu:
        pytest.skip("no GPU")
