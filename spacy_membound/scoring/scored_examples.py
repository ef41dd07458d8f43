"""What scorers want to see of an evaluation that kept no `Doc`."""

from collections.abc import Iterator
from typing import Any

import numpy
from numpy.typing import NDArray
from spacy.scorer import PRFScore, Scorer
from spacy.training import Example
from spacy.vocab import Vocab

from ..corpus.examples import ExampleBatch
from ..store.store import Store
from .metrics import Tally

_WORDS_PER_VOCAB = 20_000


class ScoredExamples:
    """The examples with their predicted `cats`, built afresh on each pass.

    Their words go to a vocab that is soon replaced. Unlike a memory zone, that stays safe if
    the scorer keeps the examples.
    """

    def __init__(self, vocab: Vocab, batches: list[ExampleBatch], tallies: list[Tally]) -> None:
        self.vocab = vocab
        self.batches = batches
        self.tallies = tallies

    def __len__(self) -> int:
        return sum(map(len, self.batches))

    def __iter__(self) -> Iterator[Example]:
        vocab = None
        singles = (batch[i : i + 1] for batch in self.batches for i in range(len(batch)))
        for single, *rows in zip(singles, *(t.table.rows() for t in self.tallies)):
            if vocab is None or len(vocab) > _WORDS_PER_VOCAB:
                vocab = Vocab(lex_attr_getters=self.vocab.lex_attr_getters)  # type: ignore[attr-defined]
            [scored] = single.copies(vocab)
            if single.ordinary:
                scored = Example(scored.x.copy(), scored.y)
            for tally, row in zip(self.tallies, rows):
                scored.x.cats.update(zip(tally.labels, row.tolist()))
            yield scored


class TokenTally:
    """Stock's tokenizer scores, summed over chunks."""

    def __init__(self) -> None:
        self.rows: dict[Store, list[NDArray[Any]]] = {}
        self.accuracy = PRFScore()
        self.spans = PRFScore()

    def add(self, batch: ExampleBatch) -> None:
        if batch.view is not None:
            self.rows.setdefault(batch.view.store, []).append(batch.rows)
        for example in batch.ordinary:
            if not example.y.has_unknown_spaces:
                self._add_example(example)

    def _add_example(self, example: Example) -> None:
        predicted, gold = (
            {(t.idx, t.idx + len(t)) for t in doc if not t.text.isspace()}
            for doc in (example.x, example.y)
        )
        self.spans.score_set(predicted, gold)
        lengths = example.alignment.x2y.lengths
        aligned = sum(lengths[t.i] == 1 for t in example.x if not t.text.isspace())
        self.accuracy += PRFScore(tp=int(aligned), fp=len(predicted) - int(aligned))

    def scores(self) -> dict[str, Any]:
        if len(self.rows) == 1 and not len(self.accuracy):
            [(store, rows)] = self.rows.items()
            return store.tokenizer_scores(numpy.concatenate(rows))
        if not len(self.accuracy):
            return Scorer.score_tokenization([])
        spans = {f"token_{key}": value for key, value in self.spans.to_dict().items()}
        return {"token_acc": self.accuracy.precision, **spans}
