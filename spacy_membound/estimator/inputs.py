"""A caller's texts, from memory or from a file."""

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import zip_longest
from os import PathLike
from pathlib import Path
from typing import Any

from ..atomic import writing
from ..errors import DataError
from ..inference.texts import as_records
from ..messages import say
from ..sources.faults import Faults
from ..sources.read import read_records
from ..sources.record import ReadOptions
from .targets import Targets

Texts = Iterable[str] | str | PathLike[str]
_END = object()


def as_path(X: Texts, y: Any = None) -> Path | None:
    if not isinstance(X, str | PathLike):
        return None
    if not os.path.exists(X):
        raise DataError(
            f"{str(X)[:60]!r} is not a file.", "Give a file's path, or a list of texts: [text]."
        )
    if y is not None:
        raise DataError(f"{X} brings its own labels, but y is given too.", "Leave y out.")
    return Path(X)


def has_label_lists(path: Path, reader_options: dict[str, Any]) -> bool:
    """Whether any document of the file has other than exactly one label."""
    names = reader_options.keys() - {"long_docs", "max_tokens"}
    options = ReadOptions(**{name: reader_options[name] for name in names})
    records = read_records(path, options, faults=Faults())
    with closing(records):
        found = next((r for r in records if sum(r.cats.values()) != 1), None)
    if found is not None:
        say(f"{found.place} has {sum(found.cats.values()):g} labels, so the model is multilabel.")
    return found is not None


def write_records(path: Path, X: Any, targets: Targets, y: Any) -> Path:
    with writing(path), path.open("w", encoding="utf8") as file:
        for record, labels in paired(as_records(X, "TextClassifier"), targets.read(y)):
            key = "label" if isinstance(labels, str) else "labels"
            file.write(json.dumps({"text": record.text, key: labels}) + "\n")
    return path


def paired(first: Iterable[Any], second: Iterable[Any]) -> Iterator[tuple[Any, Any]]:
    for number, pair in enumerate(zip_longest(first, second, fillvalue=_END)):
        if pair[0] is _END or pair[1] is _END:
            shorter, longer = ("X", "y") if pair[0] is _END else ("y", "X")
            raise DataError(
                f"{shorter} ends after {number:,} items, and {longer} goes on.",
                "Give one entry of y for each text.",
            )
        yield pair
