"""The documents whose labels a model that never saw them most firmly disagrees with."""

import json
from array import array
from pathlib import Path
from typing import Any

import numpy

from ..corpus.view import View
from ..inference.output import open_rows
from ..scoring.mistakes import excerpt

COLUMNS = ("id", "gold", "predicted", "doubt", "excerpt", "place")


def write_label_errors(view: View, predictions: Path, path: Path) -> int:
    """List the wrongly predicted documents of `view`, the most doubtful label first, and count
    them. `predictions` has a row for each of its documents, in order."""
    store = view.store
    doubts, places = array("d"), array("q")
    with predictions.open("rb") as lines, open_rows(path, COLUMNS, store.labels) as write:
        for document in map(int, view.docs):
            offset = lines.tell()
            found = doubt(json.loads(lines.readline()), store.cats(document))
            if found is not None:
                doubts.append(found)
                places.extend((document, offset))
        for rank in numpy.argsort(-numpy.array(doubts), kind="stable"):
            document, offset = places[2 * rank : 2 * rank + 2]
            lines.seek(offset)
            row = json.loads(lines.readline())
            row["predicted"] = row["labels"] if "labels" in row else row["label"]
            row["excerpt"] = excerpt(store.documents[[document]], 0)
            write(row | {"doubt": round(doubts[rank], 4), "place": store.place(document)})
    return len(doubts)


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
