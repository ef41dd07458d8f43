"""A caller's labels, of any type, to a pipeline's names for them and back."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy
from numpy.typing import NDArray

from ..errors import ConfigError, DataError
from ..messages import warn
from ..sources.faults import BadRecord
from ..sources.labels import is_missing, label_name

META_KEY = "membound_classes"
_VERSION = 1
_INTEGER = re.compile(r"0|-?[1-9][0-9]*")
_PLAIN = (str, int, float, bool)


@dataclass
class Targets:
    """`form` is how a text's labels are given: "one", a "list", or a row of a 0/1 "matrix"."""

    form: str = "one"
    by_name: dict[str, Any] = field(default_factory=dict)

    def read(self, y: Any) -> Iterator[str | list[str]]:
        """Each text's label or labels, by name. This finds `form` and the classes as it goes."""
        if isinstance(y, str | bytes) or not isinstance(y, Iterable):
            raise DataError(f"y is {y!r}.", "Give a label, or a list of labels, for each text.")
        shape: Any = getattr(y, "shape", ())
        if len(shape) == 2:
            y = y.toarray() if hasattr(y, "toarray") else numpy.asarray(y)
            y = y[:, 0] if shape[1] == 1 else self._read_matrix(y)
        for number, value in enumerate(y):
            several = isinstance(value, list | tuple | set | frozenset | numpy.ndarray)
            if not number and self.form == "one" and several:
                self.form = "list"
            if several == (self.form == "one"):
                raise DataError(
                    f"y, item {number}: {value!r} is not of the same form as item 0.",
                    "Give every text one label, or every text a list of them.",
                )
            yield [self._name(v, number) for v in value] if several else self._name(value, number)

    def classes(self, names: Iterable[str]) -> tuple[NDArray[Any], list[int]]:
        """The labels with these names, sorted, and where each stands among `names`."""
        names = list(names)
        if {*map(type, self.by_name.values())} == {int}:
            # `train --from` may have added labels, and knows only their names.
            self.by_name |= {name: int(name) for name in names if _INTEGER.fullmatch(name)}
        values = [self.by_name.get(name, name) for name in names]
        try:
            order = sorted(range(len(values)), key=values.__getitem__)
        except TypeError:
            order = sorted(range(len(values)), key=lambda i: str(values[i]))
        alike = len(set(map(type, values))) == 1 and type(values[0]) in _PLAIN
        return numpy.array([values[i] for i in order], dtype=None if alike else object), order

    def record(self, meta: dict[str, Any]) -> None:
        plain = {name: value for name, value in self.by_name.items() if type(value) in _PLAIN}
        if len(plain) < len(self.by_name):
            warn("Only strings, numbers and booleans are saved as such: other labels load as text.")
        meta[META_KEY] = {"version": _VERSION, "form": self.form, "by_name": plain}

    @classmethod
    def of(cls, meta: dict[str, Any], *, multilabel: bool) -> "Targets":
        """A pipeline that the commands trained has no record, and its labels are strings."""
        saved = meta.get(META_KEY)
        if saved is None:
            return cls("list" if multilabel else "one")
        if saved["version"] != _VERSION:
            raise ConfigError(
                f"The pipeline's classes have format {saved['version']}, not {_VERSION}.",
                "Use the version of spacy-membound that saved it.",
            )
        return cls(saved["form"], dict(saved["by_name"]))

    def _read_matrix(self, Y: NDArray[Any]) -> Iterator[list[int]]:
        if not numpy.isin(Y, (0, 1)).all():
            raise DataError(
                f"y has shape {Y.shape}, and holds other values than 0 and 1.",
                "Give a 0/1 column for each label, or a list of labels for each text.",
            )
        self.form = "matrix"
        self.by_name = {str(column): column for column in range(Y.shape[1])}
        return (row.nonzero()[0].tolist() for row in Y)

    def _name(self, value: Any, number: int) -> str:
        value = value.item() if isinstance(value, numpy.generic) else value
        # pandas' NA is neither equal nor unequal to itself.
        if is_missing(value) or (value == value) is not True:
            raise DataError(f"y, item {number}: the label is missing.", "Leave that text out.")
        try:
            name = label_name(value if isinstance(value, _PLAIN) else str(value))
        except BadRecord as bad:
            raise DataError(f"y, item {number}: {bad.args[1]}") from None
        if (other := self.by_name.setdefault(name, value)) != value:
            raise DataError(
                f'y, item {number}: {value!r} and {other!r} are both the label "{name}".',
                "Spell each label in one way.",
            )
        return name
