"""Which files a path stands for, and in what order."""

import os
from collections.abc import Iterator
from pathlib import Path

from ..errors import DataError
from .faults import show_all

STDIN = "-"
_FORMATS = {
    ".spacy": "spacy",
    ".jsonl": "json",
    ".ndjson": "json",
    ".json": "json",
    ".csv": "csv",
    ".tsv": "tsv",
    ".parquet": "parquet",
    ".txt": "txt",
}
# What Windows and macOS leave in folders, and hide from their own users.
_HIDDEN = {"thumbs.db", "desktop.ini", "__macosx"}


def format_of(path: Path) -> str | None:
    """The format that a file's name promises, whatever its case and with or without .gz."""
    return _FORMATS.get(os.path.splitext(path.name.lower().removesuffix(".gz"))[1])


def list_files(path: str | Path) -> list[Path]:
    """The files that `read_records` reads for `path`, in its order."""
    return describe_files(path)[0]


def describe_files(path: str | Path) -> tuple[list[Path], list[Path]]:
    """The files to read, in stock spaCy's order, and the visible files that are left out.

    A folder with .spacy files stands for those alone, as in stock. Any other stands for its
    .txt files if they outnumber its other data files, and else for those.
    """
    root = Path(path)
    if str(path) == STDIN:
        return [root], []
    try:
        if not root.exists():
            raise DataError(f"{root}: no such file or folder.", "Check the path.")
        if not root.is_dir():
            return [root], []
        found = sorted(_walk(root, frozenset()))
    except OSError as error:
        raise DataError(f"{error.filename or root}: {error.strerror}.") from error
    formats = [format_of(file) for file in found]
    if "spacy" in formats:
        wanted = {"spacy"}
    elif 2 * formats.count("txt") > len(formats) - formats.count(None):
        wanted = {"txt"}
    else:
        wanted = set(_FORMATS.values()) - {"txt"}
    files = [file for file, name in zip(found, formats) if name in wanted]
    if not files:
        raise DataError(
            f"{root}: no data files. The folder holds {show_all([file.name for file in found])}.",
            f"Files are read if their names end in {', '.join(_FORMATS)}, with or without .gz.",
        )
    return files, [file for file, name in zip(found, formats) if name not in wanted]


def _walk(folder: Path, above: frozenset[Path]) -> Iterator[Path]:
    real = folder.resolve()
    if real in above:  # a link back up the tree
        return
    for entry in folder.iterdir():
        if entry.name.startswith((".", "~$")) or entry.name.lower() in _HIDDEN:
            continue
        if entry.is_dir():
            yield from _walk(entry, above | {real})
        else:
            yield entry
