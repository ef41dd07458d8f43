"""Seeded splits of a store that keep each label's share, and keep groups whole.

A document with several labels counts for its rarest. Empty documents are left out.
"""

from collections.abc import Sequence
from typing import Any

import numpy
from numpy.typing import NDArray

from ..errors import ConfigError, DataError
from ..store.labels import gather_rows
from ..store.store import Store
from ..tokens.documents import Indices
from ..units import count

# Up to this many groups are placed one by one. More are small enough to deal out in turn.
_FEW_GROUPS = 2000

Docs = NDArray[numpy.intp]


def holdout(
    store: Store, share: float, seed: int, indices: Indices | None = None
) -> tuple[Docs, Docs]:
    """Sorted (train, dev) documents, with about `share` of them in dev. Neither is empty."""
    if not 0 < share < 1:
        raise ConfigError(f"holdout is {share}.", "Give a share between 0 and 1, such as 0.2.")
    docs = store.nonempty(indices)
    parts = _split(store, docs, [1 - share, share], seed, "A holdout")
    return docs[parts == 0], docs[parts == 1]


def folds(store: Store, k: int, seed: int, indices: Indices | None = None) -> list[Docs]:
    """The sorted test documents of each fold. Every document is in exactly one."""
    if k < 2:
        raise ConfigError(f"Cross-validation needs at least 2 folds, not {k}.", "Try --folds 5.")
    docs = store.nonempty(indices)
    parts = _split(store, docs, [1 / k] * k, seed, f"A split into {k} folds")
    return [docs[parts == fold] for fold in range(k)]


def _split(store: Store, docs: Docs, shares: Sequence[float], seed: int, what: str) -> NDArray[Any]:
    """Each document's part."""
    # RandomState's stream is frozen, so a split survives an upgrade of NumPy.
    random = numpy.random.RandomState(seed % 2**32)
    groups = numpy.arange(len(docs))
    if store.groups is not None:
        groups = numpy.unique(store.groups[docs], return_inverse=True)[1]
    sizes = numpy.bincount(groups)
    if len(sizes) < len(shares):
        unit = "document" if store.groups is None else "group"
        raise DataError(
            f"{what} needs at least {len(shares)} {unit}s, "
            f"but {store.source} has {count(len(sizes), unit)}.",
            "Add data." if store.groups is None else "Check group_field, or leave it out.",
        )
    strata = _strata(store, docs)
    if len(sizes) == len(docs):
        return _fill_empty(_deal(strata, sizes, shares, random), sizes, len(shares))

    n_strata = int(strata.max()) + 1
    pairs, counts = numpy.unique(groups * n_strata + strata, return_counts=True)
    owners, strata = numpy.divmod(pairs, n_strata)
    starts = numpy.searchsorted(owners, numpy.arange(len(sizes) + 1))
    if len(sizes) <= _FEW_GROUPS:
        parts = _place(starts, strata, counts, sizes, shares, random)
    else:
        commonest = strata[numpy.lexsort((-counts, owners))[starts[:-1]]]
        parts = _deal(commonest, sizes, shares, random)
    return _fill_empty(parts, sizes, len(shares))[groups]


def _strata(store: Store, docs: Docs) -> NDArray[numpy.int64]:
    """Each document's rarest label, as its rank by frequency. No label is the last rank."""
    indptr, ids = store.positives()
    rows, entries = gather_rows(indptr, docs)
    frequencies = numpy.bincount(ids[entries], minlength=len(store.labels))
    ranks = numpy.argsort(numpy.argsort(frequencies, kind="stable"))
    strata = numpy.full(len(docs), len(ranks), dtype=numpy.int64)
    numpy.minimum.at(strata, rows, ranks[ids[entries]])
    return strata


def _deal(
    strata: NDArray[Any],
    sizes: NDArray[Any],
    shares: Sequence[float],
    random: numpy.random.RandomState,
) -> NDArray[Any]:
    """Line the groups up by stratum and size, and deal them out like cards."""
    order = numpy.lexsort((random.permutation(len(strata)), sizes, strata))
    parts = numpy.empty(len(order), dtype=numpy.int32)
    if len(shares) > 2:
        parts[order] = numpy.arange(len(order)) % len(shares)
        return parts
    # Of two parts, the first is for training, and so keeps a label's only document.
    spare = numpy.bincount(strata)[strata[order]] > 1
    taken = numpy.floor(numpy.cumsum(spare) * shares[1] + 0.5)
    parts[order] = numpy.diff(taken, prepend=0)
    return parts


def _place(
    starts: NDArray[Any],
    strata: NDArray[Any],
    counts: NDArray[Any],
    sizes: NDArray[Any],
    shares: Sequence[float],
    random: numpy.random.RandomState,
) -> NDArray[Any]:
    """Put each group where it adds least to the squared error of the parts' counts. Its
    documents are the `counts` of `strata` in the row that `starts` gives."""
    totals = numpy.bincount(strata, counts)
    held = numpy.zeros((len(shares), len(totals)))
    filled = numpy.zeros(len(shares))
    parts = numpy.empty(len(sizes), dtype=numpy.int32)
    # Large groups tend to go first, which leaves small ones to even things out.
    for group in numpy.argsort(-sizes * random.uniform(0.25, 1, len(sizes))).tolist():
        row = slice(starts[group], starts[group + 1])
        mine, n, size = strata[row], counts[row], sizes[group]
        error = (n * (2 * held[:, mine] + n) / totals[mine]).sum(axis=1)
        error += size * (2 * filled + size) / totals.sum()
        part = parts[group] = numpy.argmin(error / shares)
        held[part, mine] += n
        filled[part] += size
    return parts


def _fill_empty(parts: NDArray[Any], sizes: NDArray[Any], n_parts: int) -> NDArray[Any]:
    for empty in numpy.flatnonzero(numpy.bincount(parts, minlength=n_parts) == 0):
        donors = numpy.flatnonzero(parts == numpy.bincount(parts).argmax())
        parts[donors[sizes[donors].argmin()]] = empty
    return parts
