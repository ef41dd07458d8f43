"""A limit on the training time of stock's loop."""

import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import spacy


def limited(batcher: dict[str, Any], seconds: float) -> dict[str, Any]:
    """The config block that puts a limit on another batcher's block."""
    return {"@batchers": "benchmarks.until.v1", "seconds": seconds, "batcher": batcher}


@spacy.registry.batchers("benchmarks.until.v1")
def until(seconds: float, batcher: Callable) -> Callable:
    """Another batcher's batches, until `seconds` of CPU time after the first. Any epochs left
    then get one batch each, since an epoch without any is an error."""
    deadline = None

    def batch(examples: Iterable) -> Iterator[list]:
        nonlocal deadline
        for i, examples_of_batch in enumerate(batcher(examples)):
            deadline = deadline or time.process_time() + seconds
            if i and time.process_time() > deadline:
                return
            yield examples_of_batch

    return batch
