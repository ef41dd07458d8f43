"""Stream a file of documents through a classifier and into a file of predictions."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from pathlib import Path

from tqdm import tqdm

from ..errors import ConfigError
from ..pipeline.predict import Scores
from ..pipeline.state import state_of
from ..scoring.labelling import Labeller
from ..sources.faults import Faults
from ..sources.files import list_files
from ..sources.read import MAX_RECORD_BYTES, read_records
from ..sources.record import ReadOptions, Record
from ..store.cache import cache_root
from ..store.costs import longest_record
from .classify import RecordScorer
from .output import check_output, open_output

# Gives each chunk's scores, in order. It may read a bounded number of chunks ahead.
ScoreChunks = Callable[[Iterable[list[Record]]], Iterable[Scores]]


def check_paths(data: Path, out: Path) -> None:
    """Refuse a missing input, or an output that can't or shouldn't be written."""
    check_output(out)
    files = list_files(data)
    if out.is_file() and any(file.exists() and file.samefile(out) for file in files):
        raise ConfigError(f"{out} is among the files to classify.", "Write to another place.")


def apply_to_file(
    classifier: RecordScorer,
    data: Path,
    out: Path,
    *,
    options: ReadOptions,
    labeller: Labeller,
    score_chunks: ScoreChunks | None = None,
) -> int:
    """Write a row for each record of `data`, and return their number. A record without an id
    gets its position in the input, counting from 0 and counting skipped records too.
    `score_chunks` scores in place of `classifier`, such as in other processes."""
    total = None if str(data) == "-" else sum(file.stat().st_size for file in list_files(data))
    max_record_bytes = min(longest_record(state_of(classifier.nlp).budget), MAX_RECORD_BYTES)
    faults = Faults()
    ids: deque[str | int] = deque()
    n_rows = 0

    def note_ids(records: Iterable[Record]) -> Iterator[Record]:
        for position, record in enumerate(records):
            ids.append(position + len(faults) if record.id is None else record.id)
            yield record

    with tqdm(total=total or None, unit="B", unit_scale=True, leave=False, disable=None) as bar:
        records = read_records(
            data,
            options,
            labelled=False,
            faults=faults,
            on_bytes=bar.update,
            max_record_bytes=max_record_bytes,
            scratch_dir=cache_root(),
        )
        with closing(records), open_output(out, labeller) as write:
            chunks = classifier.chunks(note_ids(records))
            for scores in score_chunks(chunks) if score_chunks else map(classifier.score, chunks):
                for row in labeller.rows(scores):
                    write({"id": ids.popleft(), **row})
                n_rows += len(scores)
                bar.set_postfix_str(f"{n_rows:,} docs", refresh=False)
    faults.report()
    return n_rows
