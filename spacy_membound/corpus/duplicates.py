"""Documents that have the same text, less any whitespace at its ends."""

from array import array
from itertools import combinations, pairwise

import numpy
from numpy.typing import NDArray

from ..store.labels import gather_rows
from ..store.store import Store
from ..tokens.documents import Indices
from ..tokens.ranges import opens_run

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
    order = texts.argsort(kind="stable")
    docs = docs[order][_in_company(texts[order])]
    texts = store.digests()[docs]

    index = store.label_index
    rows, entries = gather_rows(index.starts, docs)
    codes = numpy.random.SeedSequence(0).generate_state(len(store.labels), numpy.uint64)
    # A hash of each copy's labels, and of which ones it names.
    variants = index.kinds[docs].astype(numpy.uint64) * (not exclusive)
    numpy.add.at(variants, rows, codes[index.ids[entries]] * (index.values[entries] >= 0.5))
    del order, rows, entries
    order = numpy.lexsort((variants, texts))
    firsts = numpy.sort(order[opens_run(texts) | opens_run(variants[order])])
    firsts = firsts[_in_company(texts[firsts])]
    docs, edges = docs[firsts], numpy.append(opens_run(texts[firsts]).nonzero()[0], len(firsts))

    def disagree(first: int, second: int) -> bool:
        one, other = store.cats(first), store.cats(second)
        return any((one[label] >= 0.5) != (other[label] >= 0.5) for label in one.keys() & other)

    found = array("q")
    for start, stop in pairwise(edges):
        pairs = combinations(docs[start:stop][:_MAX_VARIANTS].tolist(), 2)
        found.extend(next((pair for pair in pairs if exclusive or disagree(*pair)), ()))
    conflicts = numpy.array(found, dtype=numpy.intp).reshape(-1, 2)
    return conflicts[conflicts[:, 0].argsort()]


def _in_company(ordered: NDArray[numpy.uint64]) -> NDArray[numpy.bool_]:
    """Whether each value has a neighbour that equals it."""
    return ~(opens_run(ordered) & opens_run(ordered[::-1])[::-1])
