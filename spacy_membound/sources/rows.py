"""A row of named values, from JSON, a table or Parquet, as a record."""

from collections.abc import Mapping
from typing import Any

from .columns import LIST_NAMES, Columns, fold, no_label_field
from .faults import BadRecord, option, show, show_all
from .labels import (
    LIST_MARKS,
    is_missing,
    label_name,
    label_value,
    parse_literal,
    read_cats,
    read_label_list,
    tidy_name,
    valid_text,
)
from .record import Record
from .source import Source

_Labels = tuple[dict[str, float], bool]


def read_id(value: Any) -> str | int | None:
    if is_missing(value):
        return None
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return value if type(value) is int else valid_text(str(value).strip())


def read_group(value: Any) -> str:
    if is_missing(value):
        raise BadRecord("no group", "the group is empty.")
    return tidy_name(str(value))


class RowReader:
    """Makes the records of one file. `unit` is what their numbers count."""

    def __init__(self, source: Source, unit: str) -> None:
        self.source = source
        self.unit = unit
        self.list_mark: str | None = None
        self.announce_flags = not source.options.label_field

    def record(self, row: Mapping[str, Any], columns: Columns, number: int) -> Record | None:
        """None for a record that its annotator set aside. Raises BadRecord."""
        if not self.source.faults.fields:
            label = columns.label or "".join(f"{name}," for name in columns.flags)
            fields = {"text_field": columns.text, "label_field": label, "id_field": columns.id}
            self.source.faults.fields = {key: name for key, name in fields.items() if name}
        text = row[columns.text]
        if type(text) in (int, float) and not is_missing(text):
            text = str(text)
        if not isinstance(text, str):
            raise BadRecord(
                "no text",
                f"{show(columns.text)} is {show(text)}, not text.",
                'From pandas, use to_json(orient="records").' if isinstance(text, dict) else "",
            )
        record = Record(valid_text(text), self.source.name, number, self.unit)
        if columns.id is not None:
            record.id = read_id(row[columns.id])
        if columns.group is not None:
            record.group = read_group(row[columns.group])
        if self.source.labelled:
            labels = self._judged_labels(row, columns)
            if labels is None:
                self.source.faults.tallies[
                    "Records left out as ignored or rejected in Prodigy"
                ] += 1
                return None
            record.cats, record.closed = labels
        return record

    def _judged_labels(self, row: Mapping[str, Any], columns: Columns) -> _Labels | None:
        answer = None if columns.answer is None else row[columns.answer]
        if answer == "ignore":
            return None
        if columns.flags:
            return None if answer == "reject" else (self._flags(row, columns.flags), False)
        if columns.label is None:
            raise no_label_field(list(row))
        cats, closed = self._labels(row[columns.label], columns.label)
        if answer not in ("accept", "reject"):
            return cats, closed
        if closed and fold(columns.label) == "label":
            # A yes-or-no question about one label says nothing of the others.
            return dict.fromkeys(cats, float(answer == "accept")), False
        if answer == "reject":
            return None
        choices = None if columns.choices is None else row[columns.choices]
        if closed and choices and isinstance(choices, list):
            offered = [item.get("id") if isinstance(item, dict) else item for item in choices]
            return dict.fromkeys(map(label_name, offered), 0.0) | cats, False
        return cats, closed

    def _flags(self, row: Mapping[str, Any], names: tuple[str, ...]) -> dict[str, float]:
        if self.announce_flags:
            self.announce_flags = False
            self.source.note(
                f"{show_all(list(names))} are read as labels, each with 0 or 1. "
                f"To choose others, set {option('label_field')}."
            )
        cats = {
            label_name(name): label_value(name, row[name])
            for name in names
            if not is_missing(row[name])
        }
        if len(cats) < len(names):
            what = "Empty cells in 0/1 columns, read as unknown and not as 0"
            self.source.faults.tallies[what] += len(names) - len(cats)
        return cats

    def _labels(self, value: Any, column: str) -> _Labels:
        if isinstance(value, str):
            value = parse_literal(value)
        if isinstance(value, dict):
            return read_cats(value), False
        if isinstance(value, str) and (parts := self._split(value, column)) is not None:
            value = parts
        elif not isinstance(value, list):
            if isinstance(value, str) and value != value.strip() and value.strip():
                self.source.faults.tallies["Labels read without the spaces around them"] += 1
            value = [value]
        return read_label_list(value), True

    def _split(self, cell: str, column: str) -> list[str] | None:
        """The labels in a cell that holds a list, or None if it holds a single label."""
        mark = self.source.options.label_delimiter
        if not mark:
            if fold(column) not in LIST_NAMES:
                return None
            marks = [mark for mark in LIST_MARKS if mark in cell or mark == self.list_mark]
            if len(marks) > 1:
                raise BadRecord(
                    "ambiguous labels",
                    f"the labels in {show(cell)} could be separated by any of {show_all(marks)}.",
                    f"Choose one with {option('label_delimiter')}.",
                )
            if marks and not self.list_mark:
                self.list_mark = marks[0]
                self.source.note(
                    f"{show(column)} is read as lists separated by {show(marks[0])}. "
                    f"If not, set {option('label_delimiter')}."
                )
            mark = self.list_mark
        if cell.startswith("[") and cell.endswith("]") and cell.count("[") == 1:
            cell = cell[1:-1]
        return [part for part in (cell.split(mark) if mark else [cell]) if part.strip()]
