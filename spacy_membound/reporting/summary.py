"""What the log keeps of an evaluation. Its size doesn't grow with the number of labels."""

import heapq
from collections.abc import Mapping
from numbers import Real
from typing import Any

from .log import Event

MATRIX_LABELS = 20
LISTED_LABELS = 100
LISTED_MISTAKES = 15


def summarize_scores(evaluation: Mapping[str, Any]) -> Event:
    """The scores that are single numbers, and what those with a general name stand for."""
    names = {key.removesuffix("_desc"): value for key, value in evaluation.items()}
    return {
        "scores": {key: float(v) for key, v in evaluation.items() if isinstance(v, Real)},
        "names": {key: name for key, name in names.items() if f"{key}_desc" in evaluation},
    }


def summarize_classifier(evaluation: Mapping[str, Any]) -> Event:
    """Those of "labels", "confusion", "reliability" and "mistakes" that the evaluation has."""
    found = {
        "labels": _summarize_labels(evaluation),
        "confusion": (matrix := evaluation.get("cats_confusion")) and summarize_confusion(matrix),
        "reliability": evaluation.get("cats_reliability"),
        "mistakes": evaluation.get("cats_mistakes"),
    }
    return {key: value for key, value in found.items() if value}


def _summarize_labels(evaluation: Mapping[str, Any]) -> Event | None:
    scores, support = evaluation.get("cats_f_per_type"), evaluation.get("cats_support") or {}
    if not scores:
        return None
    listed = heapq.nlargest(LISTED_LABELS, scores, key=lambda label: support.get(label, 0))
    rows = [{"label": label, "support": support.get(label), **scores[label]} for label in listed]
    return {"n_labels": len(scores), "rows": rows}


def summarize_confusion(confusion: Mapping[str, Mapping[str, int]]) -> Event:
    """A summary of {gold: {predicted: count}} whose size doesn't grow with the labels.

    Each row of "matrix" has a count for each of the most frequent labels, and then one
    for all the others.
    """
    support = {gold: sum(row.values()) for gold, row in confusion.items()}
    for row in confusion.values():
        for predicted in row:
            support.setdefault(predicted, 0)
    labels = sorted(heapq.nlargest(MATRIX_LABELS, support, key=support.__getitem__))
    matrix = []
    for gold in labels:
        counts = [confusion.get(gold, {}).get(predicted, 0) for predicted in labels]
        matrix.append([*counts, support[gold] - sum(counts)])
    mistakes = (
        (gold, predicted, n)
        for gold, row in confusion.items()
        for predicted, n in row.items()
        if n and predicted != gold
    )
    return {
        "n_labels": len(support),
        "labels": labels,
        "matrix": matrix,
        "mistakes": heapq.nlargest(LISTED_MISTAKES, mistakes, key=lambda mistake: mistake[2]),
    }
