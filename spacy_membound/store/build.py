"""Records in, a store's folder out, on as many cores as the budget has room for."""

from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass, field

from ..sources.record import Record
from ..tokens.tokenizer import PIECE_CHARS, FlatTokenizer, Run, has_unknown_spaces
from .processes import Worker, start_workers
from .writer import StoreWriter

# Up to this many characters, no worker is worth its start-up.
SOLO_CHARS = 1_000_000
# What a record and each of its labels weigh in a batch, in characters.
_RECORD_CHARS, _LABEL_CHARS = 64, 4
_BATCHES_PER_WORKER = 2


@dataclass
class Batch:
    """Pieces of text, and for each its record and whether it is that record's last."""

    texts: list[str] = field(default_factory=list)
    pieces: list[tuple[Record, bool]] = field(default_factory=list)
    chars: int = 0
    runs: list[Run] | None = None
    result: "Future[Run | None] | None" = None

    @property
    def ready(self) -> bool:
        return self.result is None or self.result.done()


def write_records(
    records: Iterable[Record],
    tokenizer: FlatTokenizer,
    writer: StoreWriter,
    n_workers: int,
    *,
    expected_chars: int = 0,
) -> None:
    """The store is the same whatever the number of workers, and if any of them dies.
    With enough `expected_chars`, they start while the first record is being read."""
    workers: list[Worker] = []
    queue: deque[Batch] = deque()
    chars = 0

    def start_if_large(size: int) -> None:
        nonlocal workers, n_workers
        if n_workers and size > SOLO_CHARS and tokenizer.rules is not None:
            workers, n_workers = start_workers(tokenizer.rules, n_workers), 0

    try:
        start_if_large(expected_chars)
        for batch in _batches(records, tokenizer):
            chars += batch.chars if batch.runs is None else 0
            start_if_large(chars)
            _assign(batch, workers, tokenizer)
            queue.append(batch)
            longest = 2 * _BATCHES_PER_WORKER * len(workers) + 2
            while queue and (queue[0].ready or len(queue) > longest):
                _write(queue.popleft(), tokenizer, writer)
        while queue:
            _write(queue.popleft(), tokenizer, writer)
    finally:
        for worker in workers:
            worker.stop()


def _batches(records: Iterable[Record], tokenizer: FlatTokenizer) -> Iterator[Batch]:
    batch = Batch()
    for record in records:
        texts = [record.text] if has_unknown_spaces(record) else tokenizer.cut(record.text)
        given = tokenizer.given_tokens(record)
        for i, text in enumerate(texts, 1):
            if batch.texts and (given is not None or batch.chars + len(text) > PIECE_CHARS):
                yield batch
                batch = Batch()
            batch.texts.append(text)
            batch.pieces.append((record, i == len(texts)))
            batch.chars += len(text) + _RECORD_CHARS + _LABEL_CHARS * len(record.cats)
        if given is not None:
            batch.runs = [(given, [len(given)])]
            yield batch
            batch = Batch()
    if batch.texts:
        yield batch


def _assign(batch: Batch, workers: list[Worker], tokenizer: FlatTokenizer) -> None:
    if batch.runs is not None:
        return
    working = [worker for worker in workers if worker.ready]
    idlest = min(working, key=lambda worker: worker.waiting, default=None)
    if idlest is not None and idlest.waiting < _BATCHES_PER_WORKER:
        batch.result = idlest.submit(batch.texts)
    else:
        batch.runs = _tokenize(batch, tokenizer)


def _tokenize(batch: Batch, tokenizer: FlatTokenizer) -> list[Run]:
    return [(tokens.compact(), lengths) for tokens, lengths in tokenizer.tokenize(batch.texts)]


def _write(batch: Batch, tokenizer: FlatTokenizer, writer: StoreWriter) -> None:
    run = batch.result.result() if batch.result else None
    start = 0
    for tokens, lengths in [run] if run else batch.runs or _tokenize(batch, tokenizer):
        writer.add(tokens, lengths, batch.pieces[start : start + len(lengths)])
        start += len(lengths)
