"""Stream a file of documents through a classifier and into a file of predictions."""

from collections import deque
from collections.abc import Callable, Iterable
from pathlib import Path

from ..corpus.long_docs import Scores
from ..scoring.labelling import Labeller
from ..sources.record import ReadOptions, Record
from .classify import RecordScorer
from .output import open_output
from .reading import open_chunks

# Gives each chunk's scores, in order. It may read a bounded number of chunks ahead.
ScoreRecords = Callable[[Iterable[list[Record]]], Iterable[Scores]]


def apply_to_file(
    scorer: RecordScorer,
    data: Path,
    out: Path,
    *,
    options: ReadOptions,
    labeller: Labeller,
    score_chunks: ScoreRecords | None = None,
) -> int:
    """Write a row for each record of `data`, and return their number. `score_chunks` scores in
    place of `scorer`, such as in other processes."""
    ids: deque[str | int | None] = deque()
    n_rows = 0

    def note_ids(chunk: list[Record]) -> list[Record]:
        ids.extend(record.id for record in chunk)
        return chunk

    with open_chunks(scorer, data, options) as read, open_output(out, labeller) as write:
        chunks = map(note_ids, read)
        for scores in score_chunks(chunks) if score_chunks else map(scorer.score, chunks):
            for row in labeller.rows(scores):
                write({"id": ids.popleft(), **row})
            n_rows += len(scores)
    return n_rows
