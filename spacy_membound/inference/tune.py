"""Calibrate a trained classifier on dev data, and choose its thresholds."""

import json
from contextlib import closing
from pathlib import Path

import numpy

from ..atomic import write_text
from ..config.files import load_config
from ..corpus.view import View
from ..errors import DataError
from ..messages import warn
from ..pipeline.budget_block import callback_block, ensure_bounded
from ..pipeline.evaluate import example_chunks, score
from ..pipeline.language import BoundedLanguage
from ..pipeline.runtime import Runtime
from ..scoring.calibration import CFG_KEY, Calibration
from ..scoring.classifiers import find_classifiers, is_exclusive
from ..scoring.fit_calibration import fit_calibration
from ..scoring.fit_thresholds import check_metric, fit_thresholds
from ..scoring.score_table import ScoreTable, gold_codes
from ..units import count
from .export import edited_copy

_FEW_DOCS = 50


def tune(
    nlp: BoundedLanguage, view: View, *, metric: str | None = None, component: str | None = None
) -> str:
    """Tune the classifiers, or the one named, in place of any earlier tuning. `view` must hold
    documents that they weren't trained on. Returns what was done, in words."""
    check_metric(metric)
    runtime, notes = nlp.membound, []
    for name, textcat in find_classifiers(nlp, component).items():
        exclusive, labels = is_exclusive(textcat), textcat.labels
        with (
            runtime.budget.guard.watch("evaluate"),
            closing(ScoreTable(len(labels), runtime.plan.score_bytes)) as table,
        ):
            _fill(table, runtime, name, view)
            tuned = fit_calibration(table, exclusive=exclusive)
            if not exclusive:
                tuned = fit_thresholds(table, labels, tuned, metric)
        tuned.record(textcat)
        notes.append(_describe(name, tuned, table.n_rows, len(labels)))
    return " ".join(notes)


def _fill(table: ScoreTable, runtime: Runtime, name: str, view: View) -> None:
    """Add the untuned scores of the documents that say anything about the classifier's labels."""
    textcat = runtime.route.pipes[name]
    for batch in example_chunks(runtime, view):
        scores = score(runtime, batch, [name], calibrated=False)[name]
        truths, known = batch.targets(textcat.labels)
        if is_exclusive(textcat):
            wanted = truths.any(axis=1)
            truths = truths.argmax(axis=1)[:, None] == numpy.arange(table.n_labels)
            known = numpy.ones_like(known)
        else:
            wanted = known.any(axis=1)
        table.add(scores[wanted], gold_codes(truths > 0, known > 0)[wanted])
    if not table.n_rows:
        raise DataError(
            f'{view.store.source}: no document has one of the labels of "{name}".',
            "Tune on documents that are labelled like the training data.",
        )
    if table.n_rows < _FEW_DOCS:
        warn(f"Tuning on only {count(table.n_rows, 'document')} is rough. Use a few hundred.")


def _describe(name: str, tuned: Calibration, n_docs: int, n_labels: int) -> str:
    done = f"Calibrated {name} on {count(n_docs, 'document')}."
    if tuned.exclusive:
        return done
    n_own = len(tuned.thresholds)
    if n_own == n_labels:
        return f"{done} Each label has its own threshold."
    return (
        f"{done} Labels with their own threshold: {n_own:,} of {n_labels:,}. "
        f"The rest are rare, and share {tuned.threshold:.2f}."
    )


def save_tuning(nlp: BoundedLanguage, folder: Path) -> None:
    """Put what `tune` found into the saved copy of `nlp`. Only small files are rewritten."""
    for name, textcat in find_classifiers(nlp).items():
        if CFG_KEY in textcat.cfg:
            write_text(folder / name / "cfg", json.dumps(textcat.cfg, indent=2))
    config = load_config(folder / "config.cfg")
    if callback_block(config) is None:
        # Without the callback, `spacy.load` would ignore the tuning in silence.
        write_text(folder / "config.cfg", ensure_bounded(config).to_str(interpolate=False))


def save_tuned_copy(nlp: BoundedLanguage, folder: Path, path: Path) -> None:
    """Copy the pipeline that `nlp` was loaded from, with its tuning."""
    with edited_copy(folder, path) as draft:
        save_tuning(nlp, draft)
