"""Score a trained pipeline on a user's file, and list its mistakes."""

import json
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext
from pathlib import Path
from typing import Any

from ..corpus.examples import ExampleBatch
from ..messages import say
from ..pipeline.language import BoundedLanguage
from ..scoring.mistakes import COLUMNS, Verdicts
from ..sources.record import ReadOptions
from ..units import count
from .output import open_rows
from .reading import open_labelled


def evaluate_file(
    nlp: BoundedLanguage,
    path: Path,
    component: str | None = None,
    *,
    threshold: float | None = None,
    errors: Path | None = None,
    **reader_options: Any,
) -> dict[str, Any]:
    """The keys of `Tally.details`. Each wrong document goes to the file `errors`."""
    name, view = open_labelled(nlp, path, ReadOptions(**reader_options), component)
    route = nlp.membound.route
    with (
        _mistakes_to(errors, route.pipes[name].labels) if errors else nullcontext() as on_verdicts,
        nlp.select_pipes(disable=[other for other in route.classifiers if other != name]),
    ):
        nlp.evaluate(view, threshold=threshold, on_verdicts=on_verdicts)
    return nlp.membound.evaluation


@contextmanager
def _mistakes_to(
    path: Path, labels: Sequence[str]
) -> Iterator[Callable[[ExampleBatch, Verdicts], None]]:
    # A nameless database is a temporary file, so any number of rows is sorted in a few MiB.
    with closing(sqlite3.connect("")) as rows, open_rows(path, COLUMNS, labels) as write:
        rows.execute("create table mistakes (score, row)")

        def note(batch: ExampleBatch, verdicts: Verdicts) -> None:
            for i in (verdicts.confidence >= 0).nonzero()[0].tolist():
                row = verdicts.describe(batch, i)
                rows.execute("insert into mistakes values (?, ?)", (row["score"], json.dumps(row)))

        yield note
        for (row,) in rows.execute("select row from mistakes order by score desc, rowid"):
            write(json.loads(row))
        n_rows = rows.total_changes
    say(f"Wrote {count(n_rows, 'mistake')} to {path}.")
