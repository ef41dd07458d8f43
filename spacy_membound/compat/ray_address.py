"""The private switch that stops Ray from looking for this machine's outside address."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def literal_loopback(ray: Any) -> Iterator[None]:
    """Let 127.0.0.1 mean itself. Ray otherwise replaces it with the address that routes to a
    public DNS server. Its environment variable for this is read only when Ray is imported."""
    constants = ray._private.ray_constants
    before, constants.ENABLE_RAY_CLUSTER = constants.ENABLE_RAY_CLUSTER, False
    try:
        yield
    finally:
        constants.ENABLE_RAY_CLUSTER = before
