"""`batch_balanced.v1`: batches in which every label is equally likely."""

import random
from collections.abc import Iterable, Iterator, Sequence, Sized
from itertools import chain, islice
from typing import Any

import numpy
from numpy.typing import NDArray
from spacy.training import Example

from .batchers import sizes
from .stored_example import StoredExample
from .view import View

_BLOCK = 1024


class Classes:
    """Which examples have each label. Those with no label are a class too."""

    def __init__(self, n_labels: NDArray[Any], labels: NDArray[Any]) -> None:
        """`n_labels` counts each example's labels, and `labels` lists them end to end."""
        examples = numpy.arange(len(n_labels), dtype=numpy.uint32)
        unlabelled = examples[n_labels == 0]
        labels = numpy.concatenate([labels, numpy.full(len(unlabelled), -1)], dtype=numpy.int32)
        members = numpy.concatenate([examples.repeat(n_labels), unlabelled])
        self.members = members[labels.argsort(kind="stable")]
        self.sizes = numpy.unique(labels, return_counts=True)[1]
        self.starts = self.sizes.cumsum() - self.sizes

    @classmethod
    def of_view(cls, view: View) -> "Classes":
        bounds, labels = view.store.positives()
        starts = bounds[view.rows].astype(numpy.int64)
        counts = bounds[view.rows + 1].astype(numpy.int64) - starts
        shifts = (starts - (counts.cumsum() - counts)).repeat(counts)
        return cls(counts, labels[numpy.arange(len(shifts)) + shifts].astype(numpy.int32))

    @classmethod
    def of_examples(cls, examples: Sequence[Example]) -> "Classes":
        ids: dict[str, int] = {}
        rows = [
            [ids.setdefault(name, len(ids)) for name, value in eg.y.cats.items() if value >= 0.5]
            for eg in examples
        ]
        labels = numpy.array(list(chain.from_iterable(rows)), dtype=numpy.int32)
        return cls(numpy.array([len(row) for row in rows]), labels)

    def draw(self, seed: int) -> Iterator[int]:
        """Without end: a class at random, then one of its examples at random."""
        rng = numpy.random.default_rng(seed)
        while True:
            classes = rng.integers(len(self.sizes), size=_BLOCK)
            places = self.starts[classes] + rng.integers(self.sizes[classes])
            yield from self.members[places].tolist()


class BalancedBatcher:
    def __init__(self, size: int | Iterable[float]) -> None:
        self.size = size

    def __call__(self, examples: Iterable[Example]) -> Iterator[list[Example]]:
        rest = iter(examples)
        first = next(rest, None)
        if first is None:
            return
        population: Sequence[Example]
        if isinstance(first, StoredExample) and (
            not isinstance(examples, Sized) or len(examples) == len(first.view)
        ):
            population, classes = first.view, Classes.of_view(first.view)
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
