"""What building a store takes, for the build itself and for a plan."""

from pathlib import Path

import numpy

from ..errors import BudgetError
from ..memory.budget import Budget
from ..memory.guard import budget_for, raise_budget
from ..memory.release import release
from ..units import MiB, format_bytes
from .files import MANIFEST, read_json

# The parent's tokenizer caches, common words and batches.
BUILD_BYTES = 62 * MiB
# The part of that which can't shrink, and the least share of the rest that is of use.
_FIXED_BYTES = 14 * MiB
_LEAST_SHARE = 1 / 8
# What any source takes, and what each byte adds until the caches are full, if its words are new.
_START_BYTES = 6 * MiB
_PER_SOURCE_BYTE = 120
# Two Docs, and the lists and alignments through which spaCy's own augmenters make two more.
_AUGMENTING_PER_TOKEN = 1500
# A worker's interpreter, spaCy and tokenizer caches.
WORKER_BYTES = 140 * MiB
# Left free for the longest record, since that isn't known until it comes.
RECORD_BYTES = 96 * MiB
# The parent reads and writes everything, and can't keep more than this busy.
MAX_WORKERS = 7


def count_workers(budget: Budget) -> int:
    """How many processes tokenise a large source, besides this one."""
    room = (budget.headroom() - BUILD_BYTES - RECORD_BYTES) // WORKER_BYTES
    return max(min(room, budget.threads - 1, MAX_WORKERS), 0)


def tokenizer_share(budget: Budget, source: str, n_bytes: int) -> float:
    """How much of its usual caches the tokenizer has room for, on a source of `n_bytes` (0 if
    that is unknown). Raises if the least is too much."""
    guard = budget.guard
    usual = min(_START_BYTES + (_PER_SOURCE_BYTE * n_bytes or BUILD_BYTES), BUILD_BYTES)
    if guard.room() < BUILD_BYTES:
        release()
    room = guard.room()
    share = (room - _FIXED_BYTES) / (BUILD_BYTES - _FIXED_BYTES)
    if share >= _LEAST_SHARE or room >= usual:
        return min(max(share, _LEAST_SHARE), 1.0)
    used = guard.limit - room
    # Naming the least that would do here leaves no room for the training that follows.
    raise BudgetError(
        f"Tokenising {source} takes {format_bytes(usual)} beside the {format_bytes(used)} in use, "
        f"but max_memory is {format_bytes(guard.limit)}.",
        raise_budget(budget_for(used + BUILD_BYTES)),
    )


def index_bytes(folder: Path) -> int:
    """The size of all of a store's columns: those that stay in memory, and those that checks and
    splits read for a moment."""
    files = (read_json(folder / MANIFEST) or {}).get("files", {})
    sizes = [e["count"] * numpy.dtype(e["dtype"]).itemsize for e in files.values() if "count" in e]
    return sum(sizes)


def resident_bytes(budget: Budget) -> int:
    """Up to this size, a store of short texts is kept in memory."""
    return min(budget.max_memory // 32, 256 * MiB)


def augmenting_bytes(n_tokens: int) -> int:
    """What passing one document through an augmenter takes."""
    return _AUGMENTING_PER_TOKEN * n_tokens


def build_peak(budget: Budget) -> int:
    """The peak of the process tree if a large store were built now."""
    resident = budget.max_memory - budget.headroom()
    return resident + BUILD_BYTES + count_workers(budget) * WORKER_BYTES


def longest_record(budget: Budget) -> int:
    """The bytes of the largest record that is read rather than refused."""
    return max(budget.max_memory // 16, 16 * MiB)
