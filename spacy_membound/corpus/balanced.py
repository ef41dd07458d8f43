"""`batch_balanced.v1`: batches in which every label is equally likely."""

import random
from collections.abc import Iterable, Iterator, Sequence, Sized
from itertools import chain, islice
from typing import Any

import numpy
from numpy.typing import NDArray
from spacy.training import Example

from ..tokens.ranges import spread
from .batchers import sizes
from .examples import cats_of, view_of
from .view import View

_BLOCK = 1024


class Classes:
    """Which examples have each label. Those with no label are a class too."""

    def __init__(self, n_labels: NDArray[Any], labels: NDArray[Any], counts: NDArray[Any]) -> None:
        """Each document has `n_labels` labels, which `labels` lists end to end, and gives `counts`
        consecutive examples."""
        docs = numpy.arange(len(n_labels), dtype=numpy.uint32)
        unlabelled = docs[n_labels == 0]
        labels = numpy.concatenate([labels, numpy.full(len(unlabelled), -1)], dtype=numpy.int32)
        order = labels.argsort(kind="stable")
        members = numpy.concatenate([docs.repeat(n_labels), unlabelled])[order]
        # With the classes' examples end to end: where each member's stop, there and in the corpus.
        self.stops = counts[members].cumsum()
        self.example_stops = counts.cumsum()[members]
        ends = self.stops[numpy.unique(labels, return_counts=True)[1].cumsum() - 1]
        self.sizes = numpy.diff(ends, prepend=0)
        self.starts = ends - self.sizes

    @classmethod
    def of_view(cls, view: View) -> "Classes":
        bounds, labels = view.store.positives()
        starts = bounds[view.docs]
        n_labels = bounds[view.docs + 1] - starts
        counts = view.long_docs.count_pieces(view.store.lengths[view.docs])
        return cls(n_labels, labels[spread(starts, n_labels)], counts)

    @classmethod
    def of_examples(cls, examples: Sequence[Example]) -> "Classes":
        ids: dict[str, int] = {}
        rows = [
            [ids.setdefault(name, len(ids)) for name, value in cats_of(eg).items() if value >= 0.5]
            for eg in examples
        ]
        labels = numpy.array(list(chain.from_iterable(rows)), dtype=numpy.int32)
        return cls(numpy.array([len(row) for row in rows]), labels, numpy.ones(len(rows), int))

    def draw(self, seed: int) -> Iterator[int]:
        """Without end: a class at random, then one of its examples at random."""
        rng = numpy.random.default_rng(seed)
        while True:
            classes = rng.integers(len(self.sizes), size=_BLOCK)
            places = self.starts[classes] + rng.integers(self.sizes[classes])
            members = self.stops.searchsorted(places, side="right")
            yield from (self.example_stops[members] - self.stops[members] + places).tolist()


class BalancedBatcher:
    def __init__(self, size: int | Iterable[float]) -> None:
        self.size = size

    def __call__(self, examples: Iterable[Example]) -> Iterator[list[Example]]:
        rest = iter(examples)
        first = next(rest, None)
        if first is None:
            return
        population: Sequence[Example]
        view = view_of(first)
        if view is not None and (not isinstance(examples, Sized) or len(examples) == len(view)):
            population, classes = view, Classes.of_view(view)
        else:
            population = [first, *rest]
            classes = Classes.of_examples(population)
        draws = classes.draw(random.getrandbits(64))
        limits = sizes(self.size)
        left = len(population)
        while left:
            batch = [population[i] for i in islice(draws, min(next(limits), left))]
            left -= len(batch)
            yield batch


def batch_balanced(*, size: int | Iterable[float]) -> BalancedBatcher:
    """Batches of `size` examples, drawn with replacement so that every label is equally likely.
    An epoch is as many draws as the corpus has examples."""
    return BalancedBatcher(size)
