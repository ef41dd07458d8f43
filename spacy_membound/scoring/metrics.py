"""Stock's `Scorer.score_cats`, from arrays that arrive a chunk at a time."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy
from numpy.typing import NDArray
from spacy.scorer import PRFScore

from .score_table import FRACTION, NEGATIVE, POSITIVE, UNKNOWN, ScoreTable

# In the confusion matrix, the row of documents whose gold label the model doesn't have.
NO_LABEL = "(none)"


class Tally:
    def __init__(
        self,
        labels: Sequence[str],
        *,
        exclusive: bool,
        threshold: float | None,
        positive_label: str | None,
        max_bytes: int,
    ) -> None:
        self.labels = labels
        self.exclusive = exclusive
        self.threshold = 0.5 if threshold is None else threshold
        self.positive_label = positive_label
        self.table = ScoreTable(len(labels), max_bytes)
        self.tp, self.fp, self.fn = numpy.zeros((3, len(labels)), dtype=numpy.int64)
        self.n_right = 0
        self.n_judged = 0
        self.pairs: Counter[tuple[int, int]] = Counter()

    def add(
        self,
        scores: NDArray[numpy.float32],
        truths: NDArray[numpy.float32],
        known: NDArray[Any],
        get_cats: Callable[[int], dict[str, float]],
    ) -> None:
        """All three are (n_docs, n_labels). `get_cats` gives a row's gold annotation as it is."""
        known = known.astype(bool)
        gold = numpy.full(truths.shape, FRACTION, dtype=numpy.uint8)
        gold[truths == 0], gold[truths == 1] = NEGATIVE, POSITIVE
        if self.exclusive:
            self._count_exclusive(scores.argmax(axis=1), truths, get_cats)
        else:
            gold[~known] = UNKNOWN
            # In float64, as stock compares: a float32 threshold may round past a score.
            self._count_multilabel(scores >= numpy.float64(self.threshold), truths > 0, known)
        self.table.add(scores, gold)

    def _count_exclusive(
        self,
        guesses: NDArray[Any],
        truths: NDArray[Any],
        get_cats: Callable[[int], dict[str, float]],
    ) -> None:
        golds = truths.argmax(axis=1)
        best = truths.max(axis=1)
        # Among equals, stock takes whichever the annotation names first, even if all are 0.
        for row in ((truths == best[:, None]).sum(axis=1) > 1).nonzero()[0].tolist():
            ids = {label: i for i, label in enumerate(self.labels)}
            cats = {ids[label]: value for label, value in get_cats(row).items() if label in ids}
            golds[row] = max(cats, key=cats.__getitem__, default=-1)
        right = guesses == golds
        numpy.add.at(self.tp, guesses[right], 1)
        numpy.add.at(self.fp, guesses[~right], 1)
        numpy.add.at(self.fn, golds[~right & (golds >= 0)], 1)
        golds[best == 0] = -1
        self.pairs.update(zip(golds.tolist(), guesses.tolist()))
        self.n_right += int((guesses == golds).sum())
        self.n_judged += len(guesses)

    def _count_multilabel(
        self, guesses: NDArray[Any], golds: NDArray[Any], known: NDArray[Any]
    ) -> None:
        self.tp += (guesses & golds & known).sum(axis=0)
        self.fp += (guesses & ~golds & known).sum(axis=0)
        self.fn += (~guesses & golds & known).sum(axis=0)
        judged = known.any(axis=1)
        self.n_right += int((judged & ~((guesses != golds) & known).any(axis=1)).sum())
        self.n_judged += int(judged.sum())

    def accuracy(self) -> float:
        """The share of documents with the right label, or with every known label right."""
        return self.n_right / max(self.n_judged, 1)

    def confusion(self) -> dict[str, dict[str, int]] | None:
        """{gold: {predicted: count}}, without the zeros. None if labels aren't exclusive."""
        matrix: dict[str, dict[str, int]] = {}
        names = [*self.labels, NO_LABEL]
        for (gold, guess), n in sorted(self.pairs.items()):
            matrix.setdefault(names[gold], {})[names[guess]] = n
        return matrix if self.exclusive else None

    def only_guess(self) -> str | None:
        """The label given to every document, if there is one and the gold labels do vary."""
        golds, guesses = ({pair[side] for pair in self.pairs} for side in (0, 1))
        return self.labels[guesses.pop()] if len(guesses) == 1 and len(golds) > 1 else None

    def scores(self) -> dict[str, Any]:
        """The keys and values of stock's scorer."""
        counts = zip(self.labels, self.tp.tolist(), self.fp.tolist(), self.fn.tolist())
        prf = {label: PRFScore(tp=tp, fp=fp, fn=fn).to_dict() for label, tp, fp, fn in counts}
        micro = PRFScore(tp=int(self.tp.sum()), fp=int(self.fp.sum()), fn=int(self.fn.sum()))
        aucs = {label: _auc(cells) for label, cells in zip(self.labels, self.table.columns())}
        macro = {key: sum(score[key] for score in prf.values()) / len(prf) for key in "prf"}
        macro["auc"] = sum(auc or 0.0 for auc in aucs.values()) / len(aucs)
        if not self.exclusive:
            main = macro["auc"], "macro AUC"
        elif len(self.labels) == 2 and self.positive_label:
            main = prf[self.positive_label]["f"], f"F ({self.positive_label})"
        else:
            main = macro["f"], "macro F"
        return {
            "cats_score": main[0],
            "cats_score_desc": main[1],
            **{f"cats_micro_{key}": value for key, value in micro.to_dict().items()},
            **{f"cats_macro_{key}": value for key, value in macro.items()},
            "cats_f_per_type": prf,
            "cats_auc_per_type": aucs,
        }


def _auc(cells: NDArray[Any]) -> float | None:
    """The chance that a positive outscores a negative, with ties as half."""
    scores, gold = cells["score"], cells["gold"]
    positives, negatives = scores[gold == POSITIVE], scores[gold == NEGATIVE]
    if not len(positives) or not len(negatives) or (gold == FRACTION).any():
        return None
    negatives.sort()
    below = negatives.searchsorted(positives, "left").sum()
    not_above = negatives.searchsorted(positives, "right").sum()
    return float(below + not_above) / (2 * len(positives) * len(negatives))
