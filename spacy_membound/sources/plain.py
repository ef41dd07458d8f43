"""Plain text: a document to a file, labelled by its folder, or a document to a line."""

from collections.abc import Iterator
from pathlib import Path

from ..errors import DataError
from .encoding import decode
from .faults import BadRecord, Fault, option, show
from .labels import label_name
from .record import Record
from .source import Source, printable, split_lines


def read_document(chunks: Iterator[bytes], source: Source, root: Path) -> Iterator[Record | Fault]:
    """The whole file as one record, whose id is its path below `root`."""
    _refuse_groups(source)
    relative = Path(source.path.name) if source.path == root else source.path.relative_to(root)
    if source.labelled and len(relative.parts) == 1:
        raise DataError(
            f"{printable(root)}: its .txt files have no labels.",
            "Put each in a folder named after its label, as in spam/001.txt.",
        )
    data = bytearray()
    for chunk in chunks:
        data += chunk
        if len(data) > source.max_record_bytes:
            raise source.too_large("line 1")
    record = Record("", source.name, 1, "line", id=printable(relative.as_posix()))
    try:
        record.text = decode(data)
        if source.labelled:
            record.cats, record.closed = {_folder_label(relative): 1.0}, True
    except BadRecord as bad:
        yield bad.at(source.name)
    else:
        del data
        yield record


def read_lines(chunks: Iterator[bytes], source: Source) -> Iterator[Record | Fault]:
    """A record for each line, blank ones too, so that results line up with the input."""
    _refuse_groups(source)
    for number, line in split_lines(chunks, source):
        try:
            yield Record(decode(line), source.name, number, "line")
        except BadRecord as bad:
            yield bad.at(f"{source.name}, line {number}")


def _folder_label(relative: Path) -> str:
    if len(relative.parts) > 2:
        raise BadRecord(
            "nested folder",
            f"its label could be {show(relative.parts[0])} or {show(relative.parts[-2])}.",
            "Give the path of the folder that holds one folder for each label.",
        )
    return label_name(printable(relative.parts[0]))


def _refuse_groups(source: Source) -> None:
    if source.options.group_field:
        raise DataError(
            f"{source.name}: plain text has no field {show(source.options.group_field)}.",
            f"Unset {option('group_field')}, or use a format with fields, such as JSONL.",
        )
