"""Batchers that count tokens, and never discard a document."""

from collections.abc import Iterable, Iterator
from itertools import chain, repeat
from typing import Any

from spacy.training import Example

from ..batching import batched
from ..errors import ConfigError
from .examples import view_of

# The key in `vocab.cfg` for the plan's batch size: the vocab is all that a batcher can reach.
PLANNED_TOKENS = "membound_batch_tokens"


def sizes(size: int | Iterable[float]) -> Iterator[int]:
    """One size per batch. A schedule goes on from where the last epoch left it."""
    value = None
    for value in repeat(size) if isinstance(size, int | float) else size:
        if value < 1:
            raise ConfigError(f"training.batcher has a size of {value}.", "Use 1 or more.")
        yield int(value)
    if value is None:
        raise ConfigError("training.batcher's schedule has run out.", "Use an endless schedule.")
    yield from repeat(int(value))


class TokenBatcher:
    """With `size` None, the size is the plan's, from the first batch on."""

    def __init__(self, size: int | Iterable[float] | None) -> None:
        self.size = size

    def __call__(self, examples: Iterable[Example]) -> Iterator[list[Example]]:
        examples = iter(examples)
        first = next(examples, None)
        if first is None:
            return
        if self.size is None:
            view = view_of(first)
            vocab: Any = first.x.vocab if view is None else view.vocab
            if PLANNED_TOKENS not in vocab.cfg:
                raise ConfigError(
                    "batch_by_memory.v1 has no budget to go by.",
                    "Add spacy-membound.bound_memory.v1 under [nlp.after_creation].",
                )
            self.size = vocab.cfg[PLANNED_TOKENS]
        yield from batched(chain([first], examples), sizes(self.size))


def batch_by_tokens(*, size: int | Iterable[float]) -> TokenBatcher:
    """Batches of at most `size` tokens: a number or a schedule."""
    return TokenBatcher(size)


def batch_by_memory() -> TokenBatcher:
    """Batches of as many tokens as the budget allows."""
    return TokenBatcher(None)
