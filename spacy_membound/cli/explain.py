"""`membound explain`"""

from pathlib import Path
from typing import Annotated

import typer

from ..messages import say
from ..units import count
from . import options as o


def explain(
    ctx: typer.Context,
    model: o.Model,
    data: o.DataOrStdin,
    out: Annotated[Path, typer.Argument(help="A .jsonl or .html file, or - for standard output")],
    label: Annotated[
        str | None, typer.Option(help="The label to explain. Default: each document's best")
    ] = None,
    top_k: Annotated[int, typer.Option(help="Passages for each document")] = 5,
    component: o.ClassifierName = None,
    max_memory: o.MaxMemory = None,
) -> None:
    """Find the passages that speak most for and against each document's label."""
    from ..inference.classify import RecordScorer
    from ..inference.explain import Explainer
    from ..inference.explain_file import SUFFIXES, explain_file
    from ..inference.load import load_bounded
    from ..inference.output import check_output
    from ..sources.record import ReadOptions

    check_output(out, data, SUFFIXES)
    reading = ReadOptions(**o.reader_flags(ctx))
    nlp = load_bounded(model, max_memory=max_memory)
    explainer = Explainer(RecordScorer(nlp, component), label=label, top_k=top_k)
    n_docs = explain_file(explainer, data, out, reading)
    say(f"Explained {count(n_docs, 'document')} in {o.output_name(out)}.")
    nlp.membound.budget.guard.report()
