"""`membound tune`"""

from pathlib import Path
from typing import Annotated

import typer

from ..messages import say
from . import options as o


def tune(
    ctx: typer.Context,
    model: o.Model,
    data: Annotated[Path, typer.Argument(help="Labelled documents that it wasn't trained on")],
    out: Annotated[Path, typer.Argument(help="The folder to write")],
    metric: Annotated[
        str | None,
        typer.Option(help="What multilabel thresholds favour: micro_f or macro_f. Default: both"),
    ] = None,
    component: o.ClassifierName = None,
    max_memory: o.MaxMemory = None,
) -> None:
    """Write a copy of a pipeline with calibrated scores, and thresholds for its labels."""
    from ..inference import tune as tuning
    from ..inference.export import check_destination
    from ..inference.load import load_bounded
    from ..inference.reading import open_labelled
    from ..scoring.fit_thresholds import check_metric
    from ..sources.record import ReadOptions
    from ..vectors.access import find_pipeline

    check_metric(metric)
    folder = find_pipeline(model)
    check_destination(folder, out)
    nlp = load_bounded(model, max_memory=max_memory)
    name, view = open_labelled(nlp, data, ReadOptions(**o.reader_flags(ctx)), component)
    say(tuning.tune(nlp, view, metric=metric, component=name))
    tuning.save_tuned_copy(nlp, folder, out)
    say(f"Wrote {out}. Evaluate it on other documents than these.")
    nlp.membound.budget.guard.report()
