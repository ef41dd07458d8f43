"""JSON Lines, a JSON array, or indented objects one after another."""

import codecs
import json
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from .columns import LABEL_NAMES, Columns, find_columns, fold
from .encoding import decode
from .faults import BadRecord, Fault, show
from .json_values import MAX_DEPTH, split_values
from .record import Record
from .rows import RowReader
from .source import Source, peek, split_lines

_MAX_SHAPES = 256
_GOES_ON = (b"{", b"[", b'",')
_FIRST_LINE = re.compile(rb"\s*(\[|\S.*\n)")


def read_json(chunks: Iterator[bytes], source: Source) -> Iterator[Record | Fault]:
    """The content decides between the forms, since people name them all .json or .jsonl."""
    head, chunks = peek(chunks, _FIRST_LINE.match)
    first = head.lstrip().partition(b"\n")[0].strip()
    spread = first.startswith(b"[") or (first.startswith(b"{") and first.endswith(_GOES_ON))
    objects = _Objects(source)
    for line, data in (split_values if spread else split_lines)(chunks, source):
        data = data.removeprefix(codecs.BOM_UTF8)  # files that were joined with cat
        if not data or data.isspace() or data == b"\x1a":
            continue
        if data.endswith(b"},"):  # an array's items, without its brackets
            data = data[:-1]
        try:
            values = objects.unwrap(_parse(data))
        except BadRecord as bad:
            yield bad.at(f"{source.name}, line {line}")
            continue
        del data
        for value in values:
            objects.count += 1
            try:
                if record := objects.record(value, line):
                    if spread:
                        record.number, record.unit = objects.count, "record"
                    yield record
            except BadRecord as bad:
                nth = f" (record {objects.count})" if spread or len(values) > 1 else ""
                yield bad.at(f"{source.name}, line {line}{nth}")


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    result = dict(pairs)
    if len(result) < len(pairs):
        for key, value in pairs:
            if result[key] != value:
                raise BadRecord("repeated key", f"{show(key)} is given twice, with two values.")
    return result


_DECODER = json.JSONDecoder(object_pairs_hook=_unique_keys, strict=False)


def _parse(data: bytes | bytearray) -> Any:
    too_deep = f"it is nested more than {MAX_DEPTH} levels deep."
    try:
        value = _DECODER.decode(decode(data))
    except json.JSONDecodeError as error:
        problem = f"not valid JSON ({error.msg.removesuffix(' at')} at character {error.pos + 1})."
        raise BadRecord("invalid JSON", problem) from None
    except ValueError:
        raise BadRecord("invalid JSON", "it holds a number that is too long.") from None
    except RecursionError:
        raise BadRecord("too deep", too_deep) from None
    if data.count(b"[") + data.count(b"{") > MAX_DEPTH and _depth(value) > MAX_DEPTH:
        raise BadRecord("too deep", too_deep)
    return value


def _depth(value: Any) -> int:
    level, depth = [value], 0
    while level := [item for item in level if isinstance(item, dict | list)]:
        level = [v for item in level for v in (item.values() if isinstance(item, dict) else item)]
        depth += 1
    return depth


class _Objects:
    """Makes records of objects, whose keys may differ from one to the next."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.options = options = source.options
        self.rows = RowReader(source, "line")
        self.count = 0
        self.shapes: dict[tuple[str, ...], Columns] = {}
        fields = (options.text_field, options.label_field, options.id_field, options.group_field)
        self.nested = [field for field in fields if field and "." in field]
        self.label_names: set[str] | None = None

    def unwrap(self, value: Any) -> list[Any]:
        """The records in a file that is one object, such as {"data": [...]}; else the value."""
        if self.count == 0 and isinstance(value, dict):
            lists = [v for v in value.values() if v and type(v) is list and type(v[0]) is dict]
            if len(lists) == 1 and not self._has_text(value) and self._has_text(lists[0][0]):
                return lists[0]
        return [value]

    def record(self, value: Any, line: int) -> Record | None:
        if isinstance(value, str) and not self.source.labelled:
            value = {self.options.text_field or "text": value}
        if not isinstance(value, dict):
            example = '{"text": "...", "label": "..."}'
            raise BadRecord("not an object", f"{show(value)} is not an object like {example}.")
        self._lift_nested(value)
        keys = tuple(value)
        columns = self.shapes.get(keys) or self._columns(keys, value)
        return self.rows.record(value, columns, line)

    def _has_text(self, row: dict[str, Any]) -> bool:
        self._lift_nested(row)
        try:
            return isinstance(row[find_columns(list(row), [], self.options, False).text], str)
        except BadRecord:
            return False

    def _lift_nested(self, row: dict[str, Any]) -> None:
        for field in self.nested:
            value: Any = row
            for key in field.split("."):
                value = value.get(key) if isinstance(value, dict) else None
            if value is not None:
                row.setdefault(field, value)

    def _columns(self, keys: tuple[str, ...], row: dict[str, Any]) -> Columns:
        """The first record settles every guess. Otherwise a later one that lacks "text" or
        "label" would be read from its "comment" or "category", and not reported."""
        columns = find_columns(keys, [row], self.options, self.source.labelled)
        guessed = {fold(name) for name in (columns.label, *columns.flags) if name is not None}
        if self.label_names is None:
            self.options = replace(self.options, text_field=columns.text)
            if guessed:
                self.label_names = LABEL_NAMES[0] | guessed
        elif not guessed <= self.label_names:
            columns = replace(columns, label=None, flags=())
        if len(self.shapes) < _MAX_SHAPES:
            self.shapes[keys] = columns
        return columns
