"""The batches of `spacy train`, in the same order, from a place that can be saved."""

import array
import random
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import islice, pairwise
from typing import Any

from spacy.language import Language
from spacy.training import Example
from spacy.training.loop import subdivide_batch
from spacy.util import registry

from ..corpus.examples import ExampleBatch
from ..corpus.reader import Corpus
from ..corpus.view import View
from ..errors import DataError
from ..memory.release import release
from .checkpoint.randomness import get_random_state, set_random_state

ExampleReader = Callable[[Language], Iterable[Example]]
# It never looks at what it batches, so it can be given the examples' numbers.
_BY_COUNT = "spacy.batch_by_sequence.v1"


def _skip(values: Iterator[Any], n: int) -> None:
    deque(islice(values, n), maxlen=0)


def subdivide(batch: ExampleBatch, n_parts: int) -> list[ExampleBatch]:
    """spaCy's `subdivide_batch`: sorted by length, `n_parts` equal parts and then the rest."""
    if batch.view is None:
        return list(map(ExampleBatch.of, subdivide_batch(batch, n_parts)))
    indices = batch.indices[batch.documents.lengths.argsort(kind="stable")]
    edges = [i * (len(indices) // n_parts) for i in range(n_parts + 1)] + [len(indices)]
    return [ExampleBatch.stored(batch.view, indices[a:b]) for a, b in pairwise(edges) if a < b]


class Shuffled(Sequence[Example]):
    """`examples` in `order`. Each is fetched when it is asked for."""

    def __init__(self, examples: Sequence[Example], order: Sequence[int]) -> None:
        self.examples = examples
        self.order = order

    def __len__(self) -> int:
        return len(self.order)

    def __getitem__(self, i: Any) -> Any:
        if isinstance(i, slice):
            return [self.examples[index] for index in self.order[i]]
        return self.examples[self.order[i]]

    def __iter__(self) -> Iterator[Example]:
        return map(self.examples.__getitem__, self.order)


class Batches:
    """Iterates over the batches of all epochs. `epoch` is that of the latest batch.

    `batcher` is the interpolated [training.batcher] block.
    """

    def __init__(
        self, nlp: Language, corpus: ExampleReader, batcher: dict[str, Any], *, max_epochs: int
    ) -> None:
        self.epoch = 0
        self.order = array.array("I")
        self._nlp, self._corpus, self._max_epochs = nlp, corpus, max_epochs
        self._draws: dict[str, int] = {}
        self._schedules: dict[str, Iterator[Any]] = {}
        self._batcher = self._build_batcher(batcher)
        self._by_count = batcher.get("@batchers") == _BY_COUNT
        self._examples: Any = None
        if max_epochs >= 0:
            self._examples = corpus.view(nlp) if isinstance(corpus, Corpus) else list(corpus(nlp))
            self.order.extend(range(len(self._examples)))
        self._batches: Iterator[ExampleBatch] | None = None
        self._taken = 0
        self._epoch_start: dict[str, Any] = {}

    def __iter__(self) -> "Batches":
        return self

    def __next__(self) -> ExampleBatch:
        if 0 < self._max_epochs <= self.epoch:
            raise StopIteration
        batch = None if self._batches is None else next(self._batches, None)
        if batch is None:
            if self._batches is not None:
                if self.epoch + 1 == self._max_epochs:
                    raise StopIteration
                self.epoch += 1
                release()
            random.shuffle(self.order)
            self._epoch_start = {"random": get_random_state(), "draws": dict(self._draws)}
            self._batches, self._taken = self._open_epoch(), 0
            batch = next(self._batches, None)
        if batch is None:
            raise DataError(
                "There is nothing to train on: the corpus and the batcher gave no batch.",
                "Check [corpora.train], and discard_oversize in [training.batcher].",
            )
        self._taken += 1
        return batch

    def position(self) -> dict[str, Any]:
        """With `order`, all that `seek` needs."""
        return {
            "epoch": self.epoch,
            "taken": self._taken,
            "epoch_start": self._epoch_start,
            "size": self._fixed_size(),
        }

    def seek(self, position: dict[str, Any]) -> None:
        """Go to a saved place, once `order` is restored. This runs the batcher over the
        lengths since that epoch's start, and leaves the global random states changed."""
        self.epoch, self._taken = position["epoch"], position["taken"]
        self._epoch_start = position["epoch_start"]
        if position["size"] is not None and position["size"] != self._fixed_size():
            # batch_by_memory's size follows the budget, which may be another one now.
            self._batcher.size = position["size"]
        for name, draws in self._epoch_start["draws"].items():
            _skip(self._schedules[name], draws)
        set_random_state(self._epoch_start["random"])
        self._batches = self._open_epoch()
        _skip(self._batches, self._taken)

    def _open_epoch(self) -> Iterator[ExampleBatch]:
        if self._by_count and isinstance(self._examples, View):
            return map(partial(ExampleBatch.stored, self._examples), self._batcher(self.order))
        if self._examples is not None:
            return map(ExampleBatch.of, self._batcher(Shuffled(self._examples, self.order)))
        if isinstance(self._corpus, Corpus):
            self._corpus.epoch = self.epoch
        return map(ExampleBatch.of, self._batcher(self._corpus(self._nlp)))

    def _fixed_size(self) -> int | None:
        size = getattr(self._batcher, "size", None)
        return size if isinstance(size, int) else None

    def _build_batcher(self, block: dict[str, Any]) -> Any:
        """A generator can't be saved, so count what the batcher draws from each schedule."""
        arguments = registry.resolve({k: v for k, v in block.items() if not k.startswith("@")})
        for name, value in arguments.items():
            if isinstance(value, Iterator):
                self._draws[name] = 0
                arguments[name] = self._schedules[name] = self._count(name, value)
        if not self._schedules:
            return registry.resolve({"batcher": block})["batcher"]
        kind = next(key for key in block if key.startswith("@"))
        return registry.get(kind[1:], block[kind])(**arguments)

    def _count(self, name: str, schedule: Iterator[Any]) -> Iterator[Any]:
        for value in schedule:
            self._draws[name] += 1
            yield value
