"""`membound crossval`"""

from pathlib import Path
from typing import Annotated, Any

import typer
from wasabi import table

from ..messages import say
from ..units import count
from . import options as o

_COLUMNS = {
    "cats_accuracy": "Accuracy",
    "cats_micro_f": "Micro F",
    "cats_macro_f": "Macro F",
    "cats_macro_auc": "Macro AUC",
}


def crossval(
    ctx: typer.Context,
    config_path: o.ConfigPath,
    output: Annotated[
        Path, typer.Option("--output", "-o", help="Folder for the folds and their results")
    ],
    folds: Annotated[int, typer.Option("--folds", "-k", help="The number of folds")] = 5,
    dev_share: Annotated[
        float, typer.Option(help="The share of a fold's training data that chooses its model")
    ] = 0.1,
    split_seed: Annotated[int, typer.Option(help="The seed of the folds and dev shares")] = 0,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Train finished folds again too")
    ] = False,
    code: o.Code = None,
    gpu_id: o.GpuId = -1,
) -> None:
    """Cross-validate on the training corpus, testing every document exactly once."""
    from ..crossval.run import cross_validate
    from ..crossval.study import LABEL_ERRORS, PREDICTIONS, SCORES
    from ..training.interrupts import Interrupted

    try:
        scores = cross_validate(
            o.read_config(config_path, ctx),
            output,
            n_folds=folds,
            dev_share=dev_share,
            seed=split_seed,
            overwrite=overwrite,
            request=o.request_workers(ctx),
            code=code,
            gpu_id=gpu_id,
        )
    except Interrupted as stop:
        say("Stopped. The same command goes on from the folds' checkpoints.")
        raise typer.Exit(128 + stop.signal_number) from None
    _show(scores)
    say(f"Wrote {output / SCORES} and {output / PREDICTIONS}.")
    doubted = count(scores["n_doubted"], "wrongly predicted document")
    say(f"{output / LABEL_ERRORS} has {doubted}, the likeliest label errors first.")


def _show(scores: dict[str, Any]) -> None:
    columns = dict(_COLUMNS)
    if str(scores["folds"][0].get("cats_score_desc")).lower() not in ("macro f", "macro auc"):
        columns = {"cats_score": "Score", **columns}
    keys = [key for key in columns if key in scores["mean"]]
    named = [(fold["fold"], f"{fold['n_docs']:,}", fold) for fold in scores["folds"]]
    named += [("Mean", "", scores["mean"]), ("Std. dev.", "", scores["std"])]
    rows = [(name, size, *(f"{values[key]:.4f}" for key in keys)) for name, size, values in named]
    header = ("Fold", "Documents", *(columns[key] for key in keys))
    print(table(rows, header=header, divider=True), end="")
