"""What scorers want to see of an evaluation that kept no `Doc`."""

from array import array
from collections.abc import Iterator, Sequence
from typing import Any

import numpy
from spacy.scorer import PRFScore, Scorer
from spacy.training import Example
from spacy.vocab import Vocab

from ..corpus.stored_example import StoredExample
from ..store.store import Store
from .metrics import Tally

_WORDS_PER_VOCAB = 20_000


class ScoredExamples:
    """The examples with their predicted `cats`, built afresh on each pass.

    Their words go to a vocab that is soon replaced. Unlike a memory zone, that stays safe if
    the scorer keeps the examples.
    """

    def __init__(self, vocab: Vocab, examples: list[Example], tallies: list[Tally]) -> None:
        self.vocab = vocab
        self.examples = examples
        self.tallies = tallies

    def __len__(self) -> int:
        return len(self.examples)

    def __iter__(self) -> Iterator[Example]:
        vocab = None
        for example, *rows in zip(self.examples, *(t.table.rows() for t in self.tallies)):
            if isinstance(example, StoredExample):
                if vocab is None or len(vocab) > _WORDS_PER_VOCAB:
                    vocab = Vocab(lex_attr_getters=self.vocab.lex_attr_getters)  # type: ignore[attr-defined]
                scored = example.copy(vocab)
            else:
                scored = Example(example.x.copy(), example.y)
            for tally, row in zip(self.tallies, rows):
                scored.x.cats.update(zip(tally.labels, row.tolist()))
            yield scored


class TokenTally:
    """Stock's tokenizer scores, summed over chunks."""

    def __init__(self) -> None:
        self.rows: dict[Store, array[int]] = {}
        self.accuracy = PRFScore()
        self.spans = PRFScore()

    def add(self, examples: Sequence[Example]) -> None:
        for example in examples:
            if isinstance(example, StoredExample):
                self.rows.setdefault(example.view.store, array("I")).append(example.row)
            elif not example.y.has_unknown_spaces:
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
            return store.tokenizer_scores(numpy.asarray(rows))
        if not len(self.accuracy):
            return Scorer.score_tokenization([])
        spans = {f"token_{key}": value for key, value in self.spans.to_dict().items()}
        return {"token_acc": self.accuracy.precision, **spans}
