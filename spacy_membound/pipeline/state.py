"""Going: use `nlp.membound`."""

from typing import Any

from .runtime import Runtime


def state_of(nlp: Any) -> Runtime:
    return getattr(nlp, "membound", nlp)
