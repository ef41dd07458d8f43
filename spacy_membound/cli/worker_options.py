"""`--workers` and `--address`, for the commands that take them."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from ..distributed.resources import Request

Workers = Annotated[
    int | None,
    typer.Option("--workers", help="Work on this many Ray processes, each with a budget"),
]
Address = Annotated[
    str | None, typer.Option("--address", help='Join the Ray cluster at HOST:PORT, or "auto"')
]


def request_workers(
    workers: int | None, address: str | None, code: Path | None
) -> "Request | None":
    """None if neither option is given."""
    if workers is None and address is None:
        return None
    from ..distributed.resources import Request

    return Request(workers, address, code)
