"""The size of the optimizer's batches, read from the config's batcher."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import islice, repeat
from typing import Any

from spacy.util import registry

from ..store.stats import CorpusStats

BY_MEMORY = "spacy-membound.batch_by_memory.v1"
_BY_EXAMPLES = ("spacy.batch_by_sequence.v1", "spacy-membound.batch_balanced.v1")
_BY_TOKENS = (
    "spacy.batch_by_words.v1",
    "spacy.batch_by_padded.v1",
    "spacy-membound.batch_by_tokens.v1",
)
_SCHEDULE_STEPS = 20_000


@dataclass(frozen=True)
class BatchSizes:
    """Tokens in a run's average batch and in its largest one."""

    typical: int
    largest: int

    @classmethod
    def of_tokens(cls, size: int, stats: CorpusStats) -> "BatchSizes":
        """Batches filled up to `size` tokens, where a longer example goes alone."""
        size, mean = min(size, stats.n_tokens), mean_length(stats)
        return cls(max(size // mean, 1) * mean, max(size, stats.max_length))


def mean_length(stats: CorpusStats) -> int:
    return max(stats.n_tokens // max(stats.n_examples, 1), 1)


def read_batches(training: Mapping[str, Any], stats: CorpusStats) -> BatchSizes | None:
    """None if the batcher leaves the size to the plan. An unknown batcher may take the whole
    corpus at once, for all that can be told."""
    block = training.get("batcher", {})
    name = block.get("@batchers")
    if name == BY_MEMORY:
        return None
    if name not in _BY_EXAMPLES + _BY_TOKENS or "size" not in block:
        return BatchSizes.of_tokens(stats.n_tokens, stats)
    mean = mean_length(stats)
    max_tokens = max(training.get("max_epochs", 0), 0) * stats.n_tokens or math.inf
    max_steps = training.get("max_steps") or math.inf
    steps = n_tokens = largest = 0
    for size in islice(_sizes(block["size"]), _SCHEDULE_STEPS):
        if name in _BY_TOKENS:
            last = BatchSizes.of_tokens(size, stats)
        else:
            typical = min(size * mean, stats.n_tokens)
            last = BatchSizes(typical, min(typical - mean + stats.max_length, stats.n_tokens))
        steps, n_tokens, largest = steps + 1, n_tokens + last.typical, max(largest, last.largest)
        if steps >= max_steps or n_tokens >= max_tokens:
            return BatchSizes(n_tokens // steps, largest)
    # A run this long spends most of its time at the size that the schedule has settled on.
    return BatchSizes(last.typical, largest)


def _sizes(size: Any) -> Iterator[int]:
    """One size a step, from a fresh copy of the schedule, so that training's isn't advanced."""
    if isinstance(size, Mapping):
        size = registry.resolve({"size": dict(size)})["size"]
    values = repeat(size) if isinstance(size, int | float) else size
    value: float = 1
    for value in values:
        yield max(int(value), 1)
    yield from repeat(max(int(value), 1))
