"""The documents whose labels a model that never saw them most firmly disagrees with."""

import json
from pathlib import Path
from typing import Any

from ..corpus.view import View
from ..inference.output import open_ranked_rows
from ..scoring.mistakes import excerpts

COLUMNS = ("id", "gold", "predicted", "doubt", "excerpt", "place")


def write_label_errors(view: View, predictions: Path, path: Path) -> int:
    """List the wrongly predicted documents of `view`, the most doubtful label first, and count
    them. `predictions` has a row for each of its documents, in order."""
    store, n_wrong = view.store, 0
    with predictions.open("rb") as lines, open_ranked_rows(path, COLUMNS, store.labels) as write:
        for document, row in zip(map(int, view.docs), map(json.loads, lines)):
            if (found := doubt(row, store.cats(document))) is not None:
                row["predicted"] = row["labels"] if "labels" in row else row["label"]
                [row["excerpt"]] = excerpts(store.documents, [document])
                write(found, row | {"doubt": round(found, 4), "place": store.place(document)})
                n_wrong += 1
    return n_wrong


def doubt(row: dict[str, Any], gold: dict[str, float]) -> float | None:
    """From 0 to 1, or None if the prediction is right. For exclusive labels, it is how far the
    predicted label's score is above the given one's. Otherwise it is the furthest that a wrongly
    decided label's score is from its given value. A label that `gold` leaves open doesn't count."""
    scores = row["cats"]
    if "labels" in row:
        known = scores.keys() & gold.keys()
        wrong = (name for name in known if (name in row["labels"]) != (gold[name] >= 0.5))
        return max((abs(scores[name] - gold[name]) for name in wrong), default=None)
    if row["label"] in row["gold"]:
        return None
    return scores[row["label"]] - max((scores.get(name, 0.0) for name in row["gold"]), default=0.0)
