"""The cache of stores: finding one, and building it when it is missing, stale or damaged."""

import errno
import os
import shutil
import tempfile
import uuid
import weakref
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout
from platformdirs import user_cache_dir
from spacy.language import Language
from spacy.training import Example
from spacy.util import registry
from tqdm import tqdm

from ..errors import ConfigError, DataError
from ..memory.budget import Budget
from ..memory.monitor import MONITOR
from ..memory.release import release
from ..messages import say, warn
from ..sources.faults import Faults
from ..sources.read import MAX_RECORD_BYTES, read_records
from ..sources.record import ReadOptions, Record
from ..sources.source import printable
from ..tokens.arrays import ArrayTokens
from ..tokens.tokenizer import FlatTokenizer
from ..units import MiB, count, format_bytes
from .build import write_records
from .costs import count_workers, longest_record
from .files import FORMAT, DamagedStore
from .keys import SourceFiles, digest, options_key, records_key, tokenizer_key
from .store import Store
from .writer import StoreWriter

# A smaller source is built before anyone could wonder what is going on.
_QUIET_BYTES = MiB

_open: "weakref.WeakValueDictionary[tuple[Path, str], Store]" = weakref.WeakValueDictionary()
_reported: set[tuple[str, str]] = set()


def cache_root(cache_dir: str | Path | None = None) -> Path:
    """The folder for stores and scratch files, created if need be."""
    root = Path(
        cache_dir
        or os.environ.get("SPACY_MEMBOUND_CACHE")
        or user_cache_dir("spacy-membound", appauthor=False, opinion=False)
    )
    root = root.expanduser().absolute()
    with _writing_to(root):
        root.mkdir(parents=True, exist_ok=True)
    return root


def scratch_folder(cache_dir: str | Path | None = None) -> Path:
    """Where to put files that go when they are closed. The cache is likelier to be a real disk
    than the system's folder is, but it may not be writable."""
    with suppress(ConfigError, DataError):
        if os.access(root := cache_root(cache_dir), os.W_OK):
            return root
    return Path(tempfile.gettempdir())


def open_store(
    path: str | Path,
    nlp: Language,
    *,
    options: ReadOptions = ReadOptions(),
    limit: int = 0,
    cache_dir: str | Path | None = None,
    budget: Budget | None = None,
) -> Store:
    """The store of `path` as `nlp` tokenises it, built first unless the cache has it intact.

    With a `limit`, reading stops after that many non-empty documents. Skipped records and
    notes are reported once per process, whether or not the store was cached.
    """
    path, limit, root = Path(path), max(limit, 0), cache_root(cache_dir)
    budget = budget or Budget.resolve()
    files = SourceFiles(path)
    name = printable(path)

    def read(faults: Faults, on_bytes: Callable[[int], object] | None = None) -> Iterator[Record]:
        records = read_records(
            path,
            options,
            faults=faults,
            on_bytes=on_bytes,
            max_record_bytes=min(longest_record(budget), MAX_RECORD_BYTES),
            scratch_dir=root,
        )
        return _first(records, limit)

    def build(folder: Path) -> None:
        faults = Faults()
        bar = tqdm(
            desc=f"Tokenising {path.name}",
            total=None if limit else files.size,
            unit="B",
            unit_scale=True,
            delay=1,
            leave=False,
            disable=None,
        )
        with MONITOR.phase("prepare"), bar, StoreWriter(folder, name) as writer:
            write_records(
                read(faults, bar.update),
                FlatTokenizer(nlp),
                writer,
                count_workers(budget),
                expected_chars=0 if limit else files.size,
            )
            files.check_unchanged()
            writer.finish(key, faults.to_json())

    _load_lookups(nlp)
    settings = options_key(options, limit)
    if limit:
        content = files.remembered(
            root / "sources", settings, lambda: records_key(read(Faults()), name)
        )
    else:
        content = files.remembered(root / "sources", None, files.content_key)
    key = digest([content, settings, tokenizer_key(nlp)])
    folder = root / f"stores-v{FORMAT}" / key

    store = _open.get((folder, name))
    if store is None or not store.is_untouched():
        store = _intact(folder, name)
        if store is None:
            store = _build(folder, name, build, files.size > _QUIET_BYTES)
        _open[folder, name] = store
    if (key, name) not in _reported:
        _reported.add((key, name))
        store.faults.report()
    return store


def temporary_store(
    examples: Iterable[Example], nlp: Language, *, cache_dir: str | Path | None = None
) -> Store:
    """The examples' predicted tokens with their references' labels. Each example is copied
    before the next is asked for. The folder goes when the store is collected."""
    parent = cache_root(cache_dir) / "temporary"
    folder = parent / uuid.uuid4().hex
    with _writing_to(parent):
        parent.mkdir(exist_ok=True)
        _remove_abandoned(parent)
        lock = FileLock(folder.with_suffix(".lock"), thread_local=False)
        lock.acquire()
        try:
            folder.mkdir()
            with StoreWriter(folder, "the augmenter") as writer:
                writer.finish(digest([nlp.lang, digest(_write_examples(examples, writer))]))
            store = Store(folder)
        except BaseException:
            _remove_temporary(folder, lock, os.getpid())
            raise
    weakref.finalize(store, _remove_temporary, folder, lock, os.getpid())
    return store


def _write_examples(examples: Iterable[Example], writer: StoreWriter) -> Iterator[object]:
    """Write each example, and yield what identifies it."""
    for number, example in enumerate(examples, 1):
        tokens = ArrayTokens.from_doc(example.predicted)
        cats = {label: float(value) for label, value in example.reference.cats.items()}
        record = Record(example.predicted.text, writer.source, number, "example", cats)
        writer.add(tokens, [len(tokens)], [(record, True)])
        yield record.text, len(tokens), cats


def _remove_temporary(folder: Path, lock: BaseFileLock, owner: int) -> None:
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
            _remove_temporary(folder, lock, os.getpid())


def _intact(folder: Path, source: str) -> Store | None:
    try:
        store = Store(folder, source)
        store.verify()
    except DamagedStore:
        return None
    return store


def _build(folder: Path, source: str, build: Callable[[Path], None], announce: bool) -> Store:
    partial = folder.with_suffix(".partial")
    with _writing_to(folder.parent.parent):
        folder.parent.mkdir(exist_ok=True)
        with _locked(folder.with_suffix(".lock"), source):
            if (store := _intact(folder, source)) is not None:
                return store
            if folder.exists():
                warn(f"The cached store of {source} is damaged. Rebuilding it.")
                shutil.rmtree(folder)
            shutil.rmtree(partial, ignore_errors=True)
            try:
                partial.mkdir()
                build(partial)
                partial.rename(folder)
            finally:
                shutil.rmtree(partial, ignore_errors=True)
            release()
            store = Store(folder, source)
    if announce:
        say(
            f"Tokenised {source}: {count(len(store), 'document')}, "
            f"{count(int(store.lengths.sum(dtype='int64')), 'token')}, "
            f"{format_bytes(store.disk_bytes)} in the cache."
        )
    return store


@contextmanager
def _locked(path: Path, source: str) -> Iterator[None]:
    lock = FileLock(path)
    try:
        lock.acquire(timeout=1)
    except Timeout:
        say(f"Another run is tokenising {source}. Waiting for it.")
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


@contextmanager
def _writing_to(root: Path) -> Iterator[None]:
    elsewhere = "set cache_dir, or SPACY_MEMBOUND_CACHE, to another folder."
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise DataError(
                f"{root}: the disk filled up while a store was being written.",
                f"Free some space, or {elsewhere}",
            ) from error
        if not str(error.filename).startswith(str(root)) and not root.is_relative_to(
            str(error.filename)
        ):
            raise
        raise ConfigError(
            f"{root}: the cache can't be written ({error.strerror}).",
            f"Make it a folder that you may write to, or {elsewhere}",
        ) from error


def _first(records: Generator[Record, None, None], limit: int) -> Iterator[Record]:
    with closing(records):
        for record in records:
            yield record
            limit -= bool(record.text)
            if limit == 0 and record.text:
                return


def _load_lookups(nlp: Language) -> None:
    """Do now what `nlp.initialize` will: its lookup tables change the words' norms."""
    if nlp.config.get("initialize", {}).get("lookups") and not len(nlp.vocab.lookups):
        block = nlp.config.interpolate()["initialize"]["lookups"]
        nlp.vocab.lookups = registry.resolve({"lookups": block})["lookups"]
