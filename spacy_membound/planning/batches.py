"""The size of the optimizer's batches, read from the config's batcher."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import islice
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
class Batches:
    """Tokens in a typical batch and in the largest one."""

    typical: int
    largest: int

    @classmethod
    def of_tokens(cls, size: int, stats: CorpusStats) -> "Batches":
        """Batches filled up to `size` tokens, where a longer example goes alone."""
        size = min(size, stats.n_tokens)
        return cls(max(size, mean_length(stats)), max(size, stats.max_length))


def mean_length(stats: CorpusStats) -> int:
    return max(stats.n_tokens // max(stats.n_examples, 1), 1)


def read_batches(training: Mapping[str, Any], stats: CorpusStats) -> Batches | None:
    """None if the batcher leaves the size to the plan. An unknown batcher may take the whole
    corpus at once, for all that can be told."""
    block = training.get("batcher", {})
    name = block.get("@batchers")
    if name == BY_MEMORY:
        return None
    if name not in _BY_EXAMPLES + _BY_TOKENS or "size" not in block:
        return Batches.of_tokens(stats.n_tokens, stats)
    size = _largest_size(block["size"], training.get("max_steps") or _SCHEDULE_STEPS)
    if name in _BY_TOKENS:
        return Batches.of_tokens(size, stats)
    mean = mean_length(stats)
    typical = min(size * mean, stats.n_tokens)
    return Batches(typical, min(typical - mean + stats.max_length, stats.n_tokens))


def _largest_size(size: Any, n_steps: int) -> int:
    if isinstance(size, Mapping):
        size = registry.resolve({"size": dict(size)})["size"]
    if not isinstance(size, int | float):
        size = max(islice(size, min(n_steps, _SCHEDULE_STEPS)), default=1)
    return max(int(size), 1)
