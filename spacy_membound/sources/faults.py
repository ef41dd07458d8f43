"""Bad records, and anything else about a read that its user must be told."""

import reprlib
from collections import Counter
from dataclasses import astuple, dataclass
from typing import Any

from ..errors import DataError
from ..messages import warn
from ..units import count

MAX_LISTED = 20
MAX_SHOWN = 12
_SKIP = 'To leave bad records out and list them, set on_error to "skip" (--on-error skip).'


def show(value: Any) -> str:
    """A value from a user's file, short and safe enough for a message."""
    text = repr(value[:80]) if isinstance(value, str) else reprlib.repr(value)
    return text if len(text) <= 60 else text[:57] + "..."


def show_all(values: list[Any]) -> str:
    shown = ", ".join(map(show, values[:MAX_SHOWN])) or "nothing"
    return f"{shown} and {len(values) - MAX_SHOWN:,} more" if len(values) > MAX_SHOWN else shown


def option(name: str) -> str:
    """A reader's option, as a config spells it and as the command line does."""
    return f"{name} (--{name.replace('_', '-')})"


@dataclass(frozen=True)
class Fault:
    """One bad record. Faults of one `kind` are counted together."""

    place: str
    kind: str
    problem: str
    remedy: str = ""


class BadRecord(Exception):
    """Raised by code that knows what is wrong with a record, but not where the record is."""

    def __init__(self, kind: str, problem: str, remedy: str = "") -> None:
        super().__init__(kind, problem, remedy)

    def at(self, place: str) -> Fault:
        return Fault(place, *self.args)

    def fatal(self, place: str, advice: str = "") -> DataError:
        """The error for a fault that all records would share, such as one in a header."""
        _, problem, remedy = self.args
        return DataError(f"{place}: {problem}", f"{remedy}\n{advice}".strip())


class Faults:
    """Counts every bad record and lists the first few, in bounded memory.

    `notes` are what was guessed or left unread; `tallies` count records that were treated in
    some special way. `len()` is the number of bad records. `fields` are the options that name
    what was read, such as {"text_field": "title,body"}; of several files, the first's.
    """

    def __init__(self) -> None:
        self.listed: list[Fault] = []
        self.counts: Counter[str] = Counter()
        self.notes: list[str] = []
        self.tallies: Counter[str] = Counter()
        self.fields: dict[str, str] = {}

    def __len__(self) -> int:
        return self.counts.total()

    def add(self, fault: Fault) -> None:
        if len(self.listed) < MAX_LISTED or fault.kind not in self.counts:
            self.listed.append(fault)
        self.counts[fault.kind] += 1

    def note(self, text: str) -> None:
        if text in self.notes:
            return
        if len(self.notes) < MAX_LISTED:
            self.notes.append(text)
        else:
            self.tallies["Further notes, not shown"] += 1

    def error(self, *, complete: bool = True) -> DataError:
        """The first fault, with the count of all. `complete`: the input was read to its end."""
        first = self.listed[0]
        found = f"{'In all' if complete else 'At least'} {count(len(self), 'bad record')}"
        lines = [f"{found}: {self._kinds()}.", first.remedy, _SKIP]
        return DataError(f"{first.place}: {first.problem}", "\n".join(filter(None, lines)))

    def report(self) -> None:
        """Warn of all that was collected. Prints nothing after a clean read."""
        for note in self.notes:
            warn(note)
        for what, n in self.tallies.items():
            warn(f"{what}: {n:,}.")
        if self.counts:
            lines = [f"Skipped {count(len(self), 'bad record')}: {self._kinds()}."]
            lines += [f"{fault.place}: {fault.problem}" for fault in self.listed]
            if len(self) > len(self.listed):
                lines.append(f"and {len(self) - len(self.listed):,} more.")
            warn("\n  ".join(lines))

    def to_json(self) -> dict[str, Any]:
        return {
            "listed": [list(astuple(fault)) for fault in self.listed],
            "counts": dict(self.counts),
            "notes": list(self.notes),
            "tallies": dict(self.tallies),
            "fields": dict(self.fields),
        }

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "Faults":
        faults = cls()
        faults.listed = [Fault(*fields) for fields in data["listed"]]
        faults.counts.update(data["counts"])
        faults.notes = list(data["notes"])
        faults.tallies.update(data["tallies"])
        faults.fields = dict(data.get("fields", {}))
        return faults

    def _kinds(self) -> str:
        return ", ".join(f"{kind} ({n:,})" for kind, n in self.counts.most_common())
