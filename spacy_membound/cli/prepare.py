"""`membound prepare`"""

from pathlib import Path
from typing import Annotated, Any

import typer
from wasabi import table

from ..messages import say
from ..units import format_bytes
from . import options as o

_MAX_LABELS_SHOWN = 30
_ROWS = {
    "n_docs": "Documents",
    "n_examples": "Examples",
    "n_tokens": "Tokens",
    "min_length": "Shortest",
    "median_length": "Median",
    "max_length": "Longest",
    "n_empty": "Empty, left out",
    "n_skipped": "Bad, skipped",
}


def prepare(
    ctx: typer.Context,
    config_path: o.ConfigPath,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="Write keys, counts and labels to this JSON file"),
    ] = None,
) -> None:
    """Tokenise the corpora once, and report their labels, lengths and faults."""
    from ..config.build import build_nlp
    from ..config.manifest import FORMAT, describe_corpus, prepare_views, report_discarded
    from ..corpus.duplicates import count_duplicates

    o.check_json_output(output)
    nlp = build_nlp(o.read_config(config_path, ctx))
    views = prepare_views(nlp, config_path)
    corpora = {role: describe_corpus(view) for role, view in views.items()}
    train, dev, duplicates = views.get("train"), views.get("dev"), None
    if train is not None and dev is not None:
        duplicates = count_duplicates(train.store, train.docs, dev.store, dev.docs)

    _show(corpora)
    if duplicates is not None:
        print(f"\nDev documents that are also in training: {duplicates:,}")
    for folder, size in {v.store.folder: v.store.disk_bytes for v in views.values()}.items():
        print(f"{format_bytes(size)} on disk in {folder}")
    if train is not None:
        batcher = nlp.config.interpolate()["training"]["batcher"]
        corpora["train"]["discarded"] = report_discarded(train, batcher)
    if output is not None:
        o.write_json(output, {"format": FORMAT, **corpora, "duplicates": duplicates})
        say(f"Wrote {output}")
    nlp.membound.budget.guard.report()


def _show(corpora: dict[str, dict[str, Any]]) -> None:
    rows = [(name, *(f"{c[key]:,}" for c in corpora.values())) for key, name in _ROWS.items()]
    aligns: Any = ("l", *"r" * len(corpora))
    print(table(rows, header=("", *corpora), divider=True, aligns=aligns), end="")

    counts = [corpus["labels"] for corpus in corpora.values()]
    labels = list(dict.fromkeys(label for of_corpus in counts for label in of_corpus))
    labels.sort(key=lambda label: -counts[0].get(label, 0))
    if len(labels) > _MAX_LABELS_SHOWN:
        half = _MAX_LABELS_SHOWN // 2
        print(f"\nThe commonest and rarest of {len(labels):,} labels (-o writes them all):")
        labels = labels[:half] + labels[-half:]
    rows = [
        (label if label.isprintable() else repr(label), *(f"{c.get(label, 0):,}" for c in counts))
        for label in labels
    ]
    print(table(rows, header=("Label", *corpora), divider=True, aligns=aligns), end="")
