"""Predictions as rows of JSONL, CSV or TSV."""

import csv
import json
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

from ..atomic import replace_file, writing
from ..errors import ConfigError
from ..scoring.labelling import Labeller

WriteRow = Callable[[dict[str, Any]], object]

_DELIMITERS = {".csv": ",", ".tsv": "\t"}
_FORMULA = re.compile(r"[\t\r\n]|\s*[-=+@＝＋－＠]")
_NEGATIVE_NUMBER = re.compile(r"-[0-9]+(\.[0-9]+)?")


def check_output(path: Path) -> None:
    """Refuse a path that `open_output` can't write, before any work is done."""
    if str(path) == "-":
        return
    if path.exists() and not path.is_file():
        raise ConfigError(f"{path} is not a file.", "Name one, such as predictions.jsonl.")
    if path.suffix.lower() not in (".jsonl", ".ndjson", *_DELIMITERS):
        raise ConfigError(
            f"{path}: the name doesn't say which format to write.",
            "End it in .jsonl, .csv or .tsv, or give - for JSONL on standard output.",
        )


@contextmanager
def open_output(path: Path, labeller: Labeller) -> Iterator[WriteRow]:
    """Yield a function that writes one row. The file appears under its name only when the
    block ends normally. "-" is standard output."""
    if str(path) == "-":
        yield lambda row: sys.stdout.write(json.dumps(row) + "\n")
        sys.stdout.flush()
        return
    delimiter = _DELIMITERS.get(path.suffix.lower())
    with (
        writing(path),
        replace_file(path) as draft,
        # An id may hold a lone surrogate. Its escape is also valid JSON.
        draft.open("w", encoding="utf8", errors="backslashreplace", newline="") as file,
    ):
        if delimiter is None:
            yield lambda row: file.write(json.dumps(row, ensure_ascii=False) + "\n")
        else:
            yield _start_table(file, delimiter, labeller)


def _start_table(file: TextIO, delimiter: str, labeller: Labeller) -> WriteRow:
    labels, top_k = labeller.labels, labeller.top_k
    fields = ["id", *labeller.fields]
    if top_k is None:
        prefix = "cats." if set(labels) & set(fields) else ""
        columns = [prefix + label for label in labels]
    else:
        ranks = range(1, min(top_k, len(labels)) + 1)
        columns = [f"{kind}_{rank}" for rank in ranks for kind in ("label", "score")]
    separator = next((mark for mark in "|;," if mark not in "".join(labels)), "\n")
    writer = csv.writer(file, delimiter=delimiter)
    writer.writerow(map(_as_text, fields + columns))

    def write(row: dict[str, Any]) -> None:
        cells = [separator.join(row[name]) if name == "labels" else row[name] for name in fields]
        if top_k is None:
            writer.writerow([*map(_as_text, cells), *row["cats"].values()])
        else:
            ranked = [cell for pair in row["cats"].items() for cell in pair]
            writer.writerow(map(_as_text, cells + ranked))

    return write


def _as_text(cell: Any) -> Any:
    """Put an apostrophe before what a spreadsheet would run as a formula."""
    if isinstance(cell, str) and _FORMULA.match(cell) and not _NEGATIVE_NUMBER.fullmatch(cell):
        return "'" + cell
    return cell
