"""`membound evaluate`"""

import json
from pathlib import Path
from typing import Annotated, Any

import typer
from wasabi import table

from ..errors import ConfigError
from ..messages import say
from . import options as o

_MAX_LABELS_SHOWN = 30
_MAX_MATRIX_LABELS = 15


def evaluate(
    ctx: typer.Context,
    model: o.Model,
    data: o.Data,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Write all scores to this JSON file")
    ] = None,
    component: Annotated[str | None, typer.Option(help="The classifier, of several")] = None,
    max_memory: o.MaxMemory = None,
    text_field: o.TextField = None,
    label_field: o.LabelField = None,
    id_field: o.IdField = None,
    group_field: o.GroupField = None,
    encoding: o.Encoding = None,
    delimiter: o.Delimiter = None,
    label_delimiter: o.LabelDelimiter = None,
    on_error: o.OnError = "stop",
    code: o.Code = None,
    gpu_id: o.GpuId = -1,
) -> None:
    """Score a trained pipeline on labelled documents."""
    from ..inference.evaluate_file import evaluate_file
    from ..inference.load import load_bounded

    if output is not None and output.is_dir():
        raise ConfigError(f"{output} is a folder.", "Give -o a file, such as scores.json.")
    o.set_up(code, gpu_id)
    scores = evaluate_file(
        load_bounded(model, max_memory=max_memory), data, component, **o.reader_flags(ctx)
    )
    _show(scores)
    if output is not None:
        output.parent.mkdir(parents=True, exist_ok=True)
        output.write_text(json.dumps(scores, indent=2, default=float) + "\n", encoding="utf8")
        say(f"Wrote {output}")


def _show(scores: dict[str, Any]) -> None:
    names = {
        "cats_accuracy": "Accuracy",
        "cats_macro_f": "Macro F",
        "cats_micro_f": "Micro F",
        "cats_macro_auc": "Macro AUC",
    }
    rows = [(name, f"{scores[key]:.4f}") for key, name in names.items() if key in scores]
    print(table([*rows, ("Tokens a second", f"{scores['speed']:,.0f}")]), end="")
    per_label = scores.get("cats_f_per_type") or {}
    if len(per_label) > _MAX_LABELS_SHOWN:
        print(
            f"\nThe {_MAX_LABELS_SHOWN} lowest of {len(per_label):,} labels (-o writes them all):"
        )
        per_label = dict(sorted(per_label.items(), key=lambda kv: kv[1]["f"])[:_MAX_LABELS_SHOWN])
    if per_label:
        cells = [(label, *(f"{prf[key]:.4f}" for key in "prf")) for label, prf in per_label.items()]
        print(table(cells, header=("Label", "P", "R", "F"), divider=True), end="")
    matrix = scores["cats_confusion"]
    if matrix and 0 < len(per_label) <= _MAX_MATRIX_LABELS:
        counts = [(gold, *(row.get(name, 0) for name in per_label)) for gold, row in matrix.items()]
        print(table(counts, header=("Gold \\ predicted", *per_label), divider=True), end="")
