"""`membound apply`"""

from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import typer

from ..messages import say
from ..units import count
from . import options as o


def apply(
    ctx: typer.Context,
    model: o.Model,
    data: o.DataOrStdin,
    out: Annotated[
        Path, typer.Argument(help="A .jsonl, .csv or .tsv file, or - for standard output")
    ],
    top_k: Annotated[int | None, typer.Option(help="Give only the best K labels' scores")] = None,
    threshold: Annotated[
        float | None, typer.Option(help="The score that a label needs to be chosen")
    ] = None,
    component: o.ClassifierName = None,
    max_memory: o.MaxMemory = None,
) -> None:
    """Classify documents: a row for each, in their order."""
    from ..inference.apply import apply_to_file
    from ..inference.classify import RecordScorer
    from ..inference.load import load_bounded
    from ..inference.output import check_output
    from ..scoring.labelling import Labeller
    from ..sources.record import ReadOptions

    check_output(out, data)
    request = o.request_workers(ctx)
    reading = ReadOptions(**o.reader_flags(ctx))
    nlp = load_bounded(model, max_memory=max_memory)
    labeller = Labeller(nlp, component=component, top_k=top_k, threshold=threshold)
    classifier = RecordScorer(nlp, component)
    with ExitStack() as stack:
        scorer = None
        if request:
            from ..distributed.apply import score_on_workers

            scorer = stack.enter_context(score_on_workers(classifier, model, component, request))
        n_rows = apply_to_file(
            classifier, data, out, options=reading, labeller=labeller, score_chunks=scorer
        )
    say(f"Wrote {count(n_rows, 'row')} to {o.output_name(out)}.")
    nlp.membound.budget.guard.report()
