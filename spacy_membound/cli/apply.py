"""`membound apply`."""

from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import typer

from ..messages import say
from ..sources.record import ReadOptions
from ..units import count
from . import options
from .worker_options import Address, Workers, request_workers


def apply(
    ctx: typer.Context,
    model: options.Model,
    data: Annotated[Path, typer.Argument(help="A file, a folder, or - for standard input")],
    out: Annotated[
        Path, typer.Argument(help="A .jsonl, .csv or .tsv file, or - for standard output")
    ],
    top_k: Annotated[int | None, typer.Option(help="Give only the best K labels' scores")] = None,
    threshold: Annotated[
        float | None, typer.Option(help="The score that a label needs to be chosen")
    ] = None,
    component: Annotated[
        str | None, typer.Option(help="The classifier to use, if there are several")
    ] = None,
    max_memory: options.MaxMemory = None,
    workers: Workers = None,
    address: Address = None,
    code: options.Code = None,
    gpu_id: options.GpuId = -1,
) -> None:
    """Classify documents: a row for each, in their order."""
    from ..inference.apply import apply_to_file
    from ..inference.classify import RecordScorer
    from ..inference.load import load_bounded
    from ..inference.output import check_output
    from ..scoring.labelling import Labeller

    options.set_up(code, gpu_id)
    check_output(out, data)
    request = request_workers(workers, address, code)
    reading = ReadOptions(**options.reader_flags(ctx))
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
    say(f"Wrote {count(n_rows, 'row')} to {'standard output' if str(out) == '-' else out}.")
    nlp.membound.budget.guard.report()
