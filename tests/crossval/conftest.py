from tests.distributed.conftest import data

__all__ = ["data"]
