"""Documents that have the same text, less any whitespace at its ends."""

from itertools import combinations

import numpy
from numpy.typing import NDArray

from ..store.labels import gather_rows
from ..store.store import Indices, Store
from ..tokens.ranges import equal_runs

# Of one text's copies with different lists of labels, so many are compared.
_MAX_VARIANTS = 16


def find_duplicates(
    train: Store, train_indices: Indices | None, dev: Store, dev_indices: Indices | None
) -> NDArray[numpy.intp]:
    """The dev documents whose text is in training too."""
    docs = dev.nonempty(dev_indices)
    seen = numpy.sort(train.digests()[train.nonempty(train_indices)])
    texts = dev.digests()[docs]
    return docs[numpy.searchsorted(seen, texts) < numpy.searchsorted(seen, texts, side="right")]


def count_duplicates(
    train: Store, train_indices: Indices | None, dev: Store, dev_indices: Indices | None
) -> int:
    return len(find_duplicates(train, train_indices, dev, dev_indices))


def find_conflicts(
    store: Store, indices: Indices | None = None, *, exclusive: bool
) -> NDArray[numpy.intp]:
    """(n, 2), in the source's order: for each text whose copies disagree on a label, two that do.
    Unless labels are `exclusive`, a copy that leaves a label unknown disagrees with none."""
    docs = store.nonempty(indices)
    texts = store.digests()[docs]
    ordered = numpy.sort(texts)
    copied = numpy.isin(texts, ordered[1:][ordered[1:] == ordered[:-1]], kind="sort")
    docs, texts = docs[copied], texts[copied]

    index = store.label_index
    rows, entries = gather_rows(index.starts, docs)
    codes = numpy.random.SeedSequence(0).generate_state(len(store.labels), numpy.uint64)
    labels = numpy.zeros(len(docs), dtype=numpy.uint64)
    numpy.add.at(labels, rows, codes[index.ids[entries]] * (index.values[entries] >= 0.5))
    kinds = index.kinds[docs] * (not exclusive)
    variants = numpy.stack([texts, labels, kinds], axis=1)
    variants, firsts = numpy.unique(variants, axis=0, return_index=True)

    def disagree(first: int, second: int) -> bool:
        one, other = store.cats(first), store.cats(second)
        return any((one[label] >= 0.5) != (other[label] >= 0.5) for label in one.keys() & other)

    conflicts = []
    for _, run in equal_runs(variants[:, 0]):
        pairs = combinations(sorted(docs[firsts[run]].tolist())[:_MAX_VARIANTS], 2)
        if pair := next((pair for pair in pairs if exclusive or disagree(*pair)), None):
            conflicts.append(pair)
    return numpy.array(sorted(conflicts), dtype=numpy.intp).reshape(-1, 2)
