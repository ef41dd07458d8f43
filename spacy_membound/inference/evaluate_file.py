"""Score a trained pipeline on a user's file, and list its mistakes."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

from ..corpus.examples import ExampleBatch
from ..messages import say
from ..pipeline.language import BoundedLanguage
from ..scoring.mistakes import COLUMNS, Verdicts
from ..sources.record import ReadOptions
from ..units import count
from .output import open_ranked_rows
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
    n_rows = 0
    with open_ranked_rows(path, COLUMNS, labels) as write:

        def note(batch: ExampleBatch, verdicts: Verdicts) -> None:
            nonlocal n_rows
            for row in verdicts.describe(batch, (verdicts.confidence >= 0).nonzero()[0].tolist()):
                write(row["score"], row)
                n_rows += 1

        yield note
    say(f"Wrote {count(n_rows, 'mistake')} to {path}.")
