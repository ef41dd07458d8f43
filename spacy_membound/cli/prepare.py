"""`membound prepare`"""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from wasabi import table

from ..errors import BudgetError, ConfigError
from ..messages import say, warn
from ..units import count, format_bytes
from . import options as o

if TYPE_CHECKING:
    from ..corpus.view import View

_MANIFEST_FORMAT = 1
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
    code: o.Code = None,
    gpu_id: o.GpuId = -1,
) -> None:
    """Tokenise the corpora once, and report their labels, lengths and faults."""
    from ..atomic import write_text
    from ..config.build import build_nlp
    from ..corpus.duplicates import count_duplicates
    from ..corpus.roles import READER
    from ..pipeline.corpora import training_views

    if output is not None and output.is_dir():
        raise ConfigError(f"{output} is a folder.", "Give -o a file, such as manifest.json.")
    o.set_up(code, gpu_id)
    nlp = build_nlp(o.read_config(config_path, ctx))
    budget = nlp.membound.budget
    if budget.headroom() < 0:
        raise BudgetError(
            f"max_memory is {format_bytes(budget.max_memory)}, but Python and spaCy alone take "
            f"{format_bytes(budget.max_memory - budget.headroom())}.",
            'Set max_memory = "300MiB" or more.',
        )
    train, dev = training_views(nlp)
    views = {role: view for role, view in (("train", train), ("dev", dev)) if view is not None}
    if not views:
        raise ConfigError(
            f"{config_path}: neither corpus is read by {READER}, so there is nothing to prepare.",
            f"Run: python -m spacy membound adapt-config {config_path} NEW_CONFIG",
        )
    corpora = {role: _describe(view) for role, view in views.items()}
    duplicates = None
    if train is not None and dev is not None:
        duplicates = count_duplicates(train.store, train.docs, dev.store, dev.docs)

    _show(corpora)
    if duplicates is not None:
        print(f"\nDev documents that are also in training: {duplicates:,}")
    for folder, size in {v.store.folder: v.store.disk_bytes for v in views.values()}.items():
        print(f"{format_bytes(size)} on disk in {folder}")
    if train is not None:
        batcher = nlp.config.interpolate()["training"]["batcher"]
        corpora["train"]["discarded"] = _report_discarded(train, batcher)
    if output is not None:
        manifest = {"format": _MANIFEST_FORMAT, **corpora, "duplicates": duplicates}
        write_text(output, json.dumps(manifest, indent=2) + "\n")
        say(f"Wrote {output}")
    budget.guard.report()


def _describe(view: "View") -> dict[str, Any]:
    """Counts are of whole documents, before any truncation or windows."""
    import numpy

    store = view.store
    lengths = store.lengths[view.docs]
    return {
        "key": view.fingerprint,
        "n_docs": len(view.docs),
        "n_examples": len(view),
        "n_tokens": int(lengths.sum(dtype=numpy.int64)),
        "min_length": int(lengths.min()),
        "median_length": int(numpy.median(lengths)),
        "max_length": int(lengths.max()),
        "n_empty": len(store) - len(store.nonempty()),
        "n_skipped": len(store.faults),
        "labels": dict(zip(store.labels, store.label_index.count_positive(view.docs).tolist())),
    }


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


def _report_discarded(train: "View", batcher: dict[str, Any]) -> dict[str, int]:
    from ..config.oversize import count_discarded

    stats = train.stats()
    groups = train.documents.groups(1 << 20)
    lengths = (length for _, group in groups for length in group.lengths.tolist())
    n_examples, n_tokens = count_discarded(batcher, lengths)
    if n_examples:
        noun = "document" if stats.n_examples == stats.n_docs else "window"
        warn(
            f"[training.batcher] has discard_oversize = true, which drops {n_examples:,} of "
            f"{count(stats.n_examples, noun)} and {n_tokens:,} of {count(stats.n_tokens, 'token')} "
            f"({n_tokens / stats.n_tokens:.1%}) from each epoch.\n  They fit: set it to false."
        )
    return {"n_examples": n_examples, "n_tokens": n_tokens}
