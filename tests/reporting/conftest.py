from tests.training.conftest import crash, data, whole

__all__ = ["crash", "data", "whole"]
