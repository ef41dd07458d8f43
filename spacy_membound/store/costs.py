"""What building a store takes, for the build itself and for a plan."""

from ..memory.budget import Budget
from ..units import MiB

# One process, on English text. A guide for time estimates only.
TOKENS_PER_SECOND = 500_000
DISK_BYTES_PER_TOKEN = 4

# The parent's tokenizer caches, common words and batches.
BUILD_BYTES = 62 * MiB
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


def build_peak(budget: Budget) -> int:
    """The peak of the process tree if a large store were built now."""
    resident = budget.max_memory - budget.headroom()
    return resident + BUILD_BYTES + count_workers(budget) * WORKER_BYTES


def longest_record(budget: Budget) -> int:
    """The bytes of the largest record that is read rather than refused."""
    return max(budget.max_memory // 16, 16 * MiB)
