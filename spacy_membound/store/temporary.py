"""A store of an augmenter's examples, which lasts only as long as it is in use."""

import os
import shutil
import uuid
import weakref
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import count
from pathlib import Path

from filelock import BaseFileLock, FileLock
from spacy.language import Language
from spacy.training import Example

from ..compat.cache_folder import cache_root, writing_to
from ..sources.faults import Faults
from ..sources.record import Record
from ..tokens.arrays import ArrayTokens
from .keys import digest
from .store import Store
from .writer import Piece, StoreWriter


def temporary_store(
    examples: Iterable[Example],
    nlp: Language,
    *,
    cache_dir: str | Path | None = None,
    fields: Mapping[str, str] | None = None,
) -> Store:
    """The examples' predicted tokens with their references' labels. Each example is copied
    before the next is asked for. `fields` are those of the source that they were made from."""
    parent = cache_root(cache_dir) / "temporary"
    folder = parent / uuid.uuid4().hex
    faults = Faults()
    faults.fields.update(fields or {})
    with writing_to(parent):
        parent.mkdir(exist_ok=True)
        _remove_abandoned(parent)
        lock = FileLock(folder.with_suffix(".lock"), thread_local=False)
        lock.acquire()
        try:
            folder.mkdir()
            with StoreWriter(folder, "the augmenter") as writer:
                content = digest(_write_examples(examples, writer))
                writer.finish(digest([nlp.lang, content]), content, faults.to_json())
            store = Store(folder)
        except BaseException:
            _remove(folder, lock, os.getpid())
            raise
    weakref.finalize(store, _remove, folder, lock, os.getpid())
    return store


def _write_examples(examples: Iterable[Example], writer: StoreWriter) -> Iterator[object]:
    """Write each example, and yield what identifies it."""

    def write(example: Example, number: int) -> object:
        tokens = ArrayTokens.from_doc(example.predicted)
        cats = {label: float(value) for label, value in example.reference.cats.items()}
        piece = Piece.whole(Record(example.predicted.text, writer.source, number, "example", cats))
        writer.add(tokens, [len(tokens)], [piece])
        return piece.digest, len(tokens), cats

    # Unlike a loop's variable, `map` doesn't hold one example while the next is made.
    return map(write, examples, count(1))


def _remove(folder: Path, lock: BaseFileLock, owner: int) -> None:
    # A forked child collects its copy of the store too.
    if os.getpid() == owner:
        shutil.rmtree(folder, ignore_errors=True)
        lock.release()
        with suppress(OSError):
            folder.with_suffix(".lock").unlink()


def _remove_abandoned(parent: Path) -> None:
    """Remove what killed runs left: a live run holds its folder's lock."""
    for folder in filter(Path.is_dir, list(parent.iterdir())):
        with suppress(OSError):
            lock = FileLock(folder.with_suffix(".lock"))
            lock.acquire(timeout=0)
            _remove(folder, lock, os.getpid())
