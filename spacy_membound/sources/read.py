"""Read a file, a folder or standard input as a stream of records."""

import codecs
import errno
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from ..errors import ConfigError, DataError
from ..units import MiB, count
from .faults import Fault, Faults, option, show_all
from .files import describe_files, format_of
from .formats import read_file
from .labels import LabelWatch
from .record import ReadOptions, Record
from .source import Source, printable

MAX_RECORD_BYTES = 64 * MiB
# After a fault that stops the run, others are counted, but not for long.
_COUNT_BYTES = 64 * MiB
_COUNT_RECORDS = 200_000
_SPELLED_OUT = {"tab": "\t", "\\t": "\t", "comma": ",", "semicolon": ";", "space": " "}


def read_records(
    path: str | Path,
    options: ReadOptions = ReadOptions(),
    *,
    labelled: bool = True,
    faults: Faults | None = None,
    on_bytes: Callable[[int], object] | None = None,
    max_record_bytes: int | None = None,
    scratch_dir: Path | None = None,
) -> Generator[Record, None, None]:
    """The records of `path`, in order, read as they are asked for. "-" is standard input.

    Without `labelled`, labels are neither needed nor read. A bad record raises a DataError
    with its place and the count of others, unless `options.on_error` is "skip"; a file that
    can't be read further always does. Skipped records and notes go to `faults`, for the caller
    to report; if there is none, they are reported when the read ends. `on_bytes` gets each
    advance through the files. `scratch_dir` takes the temporary files of a .spacy file.
    """
    options = _checked(options)
    log = Faults() if faults is None else faults
    template = Source(
        Path(path), options, labelled, log, max_record_bytes or MAX_RECORD_BYTES, scratch_dir
    )
    n_bytes = 0

    def advance(step: int) -> None:
        nonlocal n_bytes
        n_bytes += step
        if on_bytes is not None:
            on_bytes(step)

    watch = LabelWatch(log)
    try:
        with closing(_read_files(template, advance)) as items:
            for item in items:
                if isinstance(item, Record):
                    if not item.cats.keys() <= watch.places.keys():
                        watch.see(item.cats, item.place)
                    yield item
                    continue
                log.add(item)
                if options.on_error == "stop":
                    # A pipe may never end.
                    complete = not template.is_stdin and _count_faults(items, log, lambda: n_bytes)
                    raise log.error(complete=complete)
    finally:
        watch.finish()
        if faults is None and not (log and options.on_error == "stop"):
            log.report()


def _count_faults(items: Iterator[Record | Fault], log: Faults, n_bytes: Callable[[], int]) -> bool:
    """Add the remaining faults to `log`. Returns whether the input was read to its end."""
    end = n_bytes() + _COUNT_BYTES
    try:
        for n, item in enumerate(items):
            if isinstance(item, Fault):
                log.add(item)
            if n >= _COUNT_RECORDS or n_bytes() > end:
                return False
    except DataError:
        return False
    return True


def _read_files(
    template: Source, advance: Callable[[int], None]
) -> Generator[Record | Fault, None, None]:
    root = template.path
    files, unread = describe_files(root)
    if template.labelled and format_of(files[0]) == "txt" and root.is_dir():
        # A README.txt beside the folders of the labels.
        in_folders = [file for file in files if file.parent != root]
        if in_folders:
            unread += [file for file in files if file.parent == root]
            files = in_folders
    if unread:
        names = [printable(file.relative_to(root)) for file in unread]
        template.note(f"{count(len(unread), 'file')} not read: {show_all(names)}.")
    for file in files:
        source = replace(template, path=file)
        reported = 0
        item = None
        try:
            with closing(source.chunks()) as chunks:
                for item in read_file(chunks, source, root):
                    if source.position > reported:
                        advance(source.position - reported)
                        reported = source.position
                    yield item
            size = source.position if source.is_stdin else file.stat().st_size
        except OSError as error:
            raise _unreadable(error, source) from error
        if item is None:
            source.note("holds no records.")
        if size > reported:
            advance(size - reported)


def _unreadable(error: OSError, source: Source) -> DataError:
    if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return DataError(
            f"{source.name}: the disk filled up while unpacking it.",
            f"Free some space in {source.scratch_dir or 'the temporary folder'}.",
        )
    return DataError(f"{source.name} can't be read: {error.strerror or error}.")


def _checked(options: ReadOptions) -> ReadOptions:
    if options.on_error not in ("stop", "skip"):
        raise ConfigError(f"{option('on_error')} is {options.on_error!r}.", 'Use "stop" or "skip".')
    if options.encoding:
        try:
            "a".encode(options.encoding)
            codecs.getincrementaldecoder(options.encoding)
        except (LookupError, ValueError):
            raise ConfigError(
                f"{option('encoding')} is {options.encoding!r}, which is not a text encoding.",
                'Use a name such as "utf-8", "cp1252" or "shift_jis".',
            ) from None
    delimiter, label_delimiter = (
        _SPELLED_OUT.get(mark.lower(), mark) if mark else None
        for mark in (options.delimiter, options.label_delimiter)
    )
    if delimiter and (len(delimiter) > 1 or delimiter in '"\r\n'):
        raise ConfigError(
            f"{option('delimiter')} is {delimiter!r}.", 'Use one character, such as ";", or "tab".'
        )
    return replace(
        options,
        encoding=options.encoding or None,
        delimiter=delimiter,
        label_delimiter=label_delimiter,
    )
