"""Warn of labels that are probably not the classes that their user meant."""

import re
import unicodedata
from collections.abc import Iterable

from .faults import Faults, option, show, show_all

_MAX_WATCHED = 100_000
_PLACEHOLDERS = {"nan", "null", "n/a", "#n/a", "na", "<na>", "\\n", "#ref!", "#value!", "#name?"}
_NUMBER = re.compile(r"[-+]?\d*[.,]?\d+(e[-+]?\d+)?\s?%?", re.IGNORECASE)
_MARK = re.compile(r"[^\w\s'\"]+|\s(?:and|or)\s|\s|_+", re.IGNORECASE)
# These are common inside names too, as in "Sci-Fi" and "very good".
_IN_NAMES = {"-", "_", ".", " ", " and ", " or "}
_SPELLED = {" ": "space", "\t": "tab", "\n": "newline"}


class LabelWatch:
    """Sees every label of a read, and notes those that are probably mistakes."""

    def __init__(self, faults: Faults) -> None:
        self.faults = faults
        self.places: dict[str, str] = {}

    def see(self, labels: Iterable[str], place: str) -> None:
        if len(self.places) < _MAX_WATCHED:
            for label in labels:
                self.places.setdefault(label, place)

    def finish(self) -> None:
        self._check_spellings()
        self._check_numbers()
        self._check_lists()

    def _check_spellings(self) -> None:
        spellings: dict[str, list[str]] = {}
        for label in self.places:
            key = "".join(unicodedata.normalize("NFKC", label).casefold().split()).rstrip(".")
            spellings.setdefault(key, []).append(label)
        for key, labels in spellings.items():
            if len(labels) > 1:
                self._note(
                    labels[1],
                    f"the labels {show_all(labels)} differ only in case, spaces or a dot, and are "
                    "kept apart. If they are one label, spell it one way.",
                )
            if key in _PLACEHOLDERS:
                self._note(labels[0], f"{show(labels[0])} is read as a label, not as a gap.")

    def _check_numbers(self) -> None:
        for gap in self.places.keys() & {"-1", "-100"}:
            self._note(
                gap,
                f"{show(gap)} is read as a class. Data sets often give it to rows whose label is "
                "unknown or withheld. If this one does, leave those rows out.",
            )
        numbers = list(filter(_NUMBER.fullmatch, self.places))
        fractions = [number for number in numbers if not number.lstrip("+-").isdecimal()]
        if fractions and 2 * len(numbers) > len(self.places):
            self._note(
                fractions[0],
                f"labels such as {show_all(fractions[:3])} look like scores, but each of the "
                f"{len(numbers):,} values is read as a class. Turn the fractions into classes "
                f"first, such as 1 from 0.5 up and 0 below, or set {option('label_field')}.",
            )

    def _check_lists(self) -> None:
        """A list's parts are labels too, or come first in one list and later in another."""
        lists = [
            (label, mark, parts)
            for label in self.places
            for inner in [label.strip("[]{}")]
            for mark in dict.fromkeys(_MARK.findall(inner))
            if all(parts := [part.strip() for part in inner.split(mark)])
        ]
        firsts = {(mark, parts[0]) for _, mark, parts in lists}
        moving = firsts & {(mark, part) for _, mark, parts in lists for part in parts[1:]}
        for label, mark, parts in lists:
            known = [part in self.places or (mark, part) in moving for part in parts]
            if mark == "." and _NUMBER.fullmatch(label):
                continue
            if mark in (";", "|") or (all if mark.lower() in _IN_NAMES else any)(known):
                self._note(
                    label,
                    f"{show(label)} is read as one label. If it is a list, set "
                    f'{option("label_delimiter")} to "{_SPELLED.get(mark, mark)}".',
                )
                return

    def _note(self, label: str, text: str) -> None:
        self.faults.note(f"{self.places[label]}: {text}")
