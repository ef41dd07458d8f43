import pytest

from .support import train_linear


@pytest.fixture(scope="session")
def linear(tmp_path_factory):
    """The folder of a small trained pipeline of the linear preset, with the labels a, b and c."""
    path = tmp_path_factory.mktemp("linear")
    train_linear().to_disk(path)
    return path
