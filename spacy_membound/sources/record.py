"""What every input format is read into, and the options that steer the reading."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from ..errors import ConfigError


@dataclass(frozen=True)
class ReadOptions:
    """How to read a user's files. A field left at None is found from the file."""

    # One column, or several separated by commas, whose texts are joined.
    text_field: str | None = None
    # One column, or several separated by commas when each label has a 0/1 column.
    label_field: str | None = None
    id_field: str | None = None
    group_field: str | None = None
    encoding: str | None = None
    delimiter: str | None = None
    label_delimiter: str | None = None
    on_error: Literal["stop", "skip"] = "stop"
    quote: str | None = None
    sheet: str | None = None
    # An earlier read's `Faults.fields`. They stand in for unset options where a file has them.
    preferred: Mapping[str, str] = field(default_factory=dict, hash=False)

    def __post_init__(self) -> None:
        if self.on_error not in ("stop", "skip"):
            raise ConfigError(f'on_error is "{self.on_error}".', 'Use "stop" or "skip".')


@dataclass(slots=True)
class Record:
    """One document.

    With `closed`, every label that `cats` doesn't name is negative; without it, unknown.
    `words` and `spaces` are the file's own tokens, for formats that have them. `spaces` is
    None where they are unknown, and `words` are then used as they stand.
    """

    text: str
    file: str
    number: int
    unit: str = "record"
    cats: dict[str, float] = field(default_factory=dict)
    closed: bool = False
    id: str | int | None = None
    group: str | None = None
    words: list[str] | None = None
    spaces: list[bool] | None = None

    @property
    def place(self) -> str:
        """Where to look, such as "reviews.csv, line 512"."""
        return f"{self.file}, {self.unit} {self.number}"
