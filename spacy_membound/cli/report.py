"""`membound report`"""

from pathlib import Path
from typing import Annotated

import typer

from ..errors import DataError
from ..messages import say


def report(
    run: Annotated[Path, typer.Argument(metavar="DIR", help="A run's output folder, or its log")],
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="The page to write [DIR/report.html]")
    ] = None,
) -> None:
    """Write one HTML page about a run: the classifier's scores and mistakes, memory and speed."""
    from ..atomic import write_text
    from ..reporting.history import read_history
    from ..reporting.log import LOG_NAME
    from ..reporting.report import render_report

    log = run if run.is_file() else run / LOG_NAME
    if not log.is_file():
        raise DataError(
            f"{run} has no {LOG_NAME}.",
            "Give the output folder of `membound train`, or of a run with MemoryLogger.v1.",
        )
    page = render_report(read_history(log), log.resolve().parent.name)
    output = output or log.with_name("report.html")
    write_text(output, page)
    say(f"Wrote {output}.")
