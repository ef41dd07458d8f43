"""Check what a Python caller gives as texts."""

from collections.abc import Iterable, Iterator, Mapping
from os import PathLike
from typing import Any

from ..errors import DataError
from ..sources.record import Record


def as_records(texts: Iterable[str], caller: str) -> Iterator[Record]:
    """Refuses at once what can be iterated over, but wouldn't give the documents that way."""
    given: Any = texts
    if isinstance(given, (str, bytes)):
        raise DataError(f"{caller} takes many texts, and got one.", "Pass a list: [text].")
    if isinstance(given, Mapping):
        raise DataError(
            f"{caller} takes texts, and got a mapping, which would give its keys.",
            "Pass mapping.values(), or the list of texts that is under one key.",
        )
    # pyarrow's tables and Hugging Face's datasets have the first, and data frames the second.
    if (columns := getattr(given, "column_names", None)) or hasattr(type(given), "columns"):
        raise DataError(
            f"{caller} takes texts, and got a table with {list(columns or given.columns)[:10]}.",
            'Pass its column of texts, such as table["text"].',
        )
    if isinstance(given, PathLike) or not isinstance(given, Iterable):
        raise DataError(
            f"{caller} takes texts, and got {type(given).__name__}.",
            "Pass a list of strings. For a file, use the commands apply and explain.",
        )
    return (_as_record(text, number, caller) for number, text in enumerate(texts))


def _as_record(text: object, number: int, caller: str) -> Record:
    if not isinstance(text, str):
        raise DataError(
            f"texts, item {number}: expected a string, got {type(text).__name__}.",
            f'Give {caller} the text of each document, and "" for one that is missing.',
        )
    return Record(text, "texts", number, unit="item")
