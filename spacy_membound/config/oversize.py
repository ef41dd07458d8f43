"""What a batcher with `discard_oversize = true` keeps out of training."""

from collections.abc import Iterable
from typing import Any

from spacy.util import registry


def count_discarded(batcher: dict[str, Any], lengths: Iterable[int]) -> tuple[int, int]:
    """The examples and tokens that one epoch in this order loses. `batcher` is its block.

    The batcher itself is asked, since spaCy's padded one also drops a batch that is just full.
    """
    if not batcher.get("discard_oversize") or not batcher["@batchers"].startswith("spacy."):
        return 0, 0
    n_examples = n_tokens = 0

    def stand_ins() -> Iterable[range]:
        nonlocal n_examples, n_tokens
        for length in lengths:
            n_examples, n_tokens = n_examples + 1, n_tokens + length
            yield range(length)

    cut = registry.resolve({"batcher": {**batcher, "get_length": None}})["batcher"]
    for batch in cut(stand_ins()):
        n_examples, n_tokens = n_examples - len(batch), n_tokens - sum(map(len, batch))
    return n_examples, n_tokens
