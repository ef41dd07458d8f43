"""Which column, or key, holds the text, the labels, the id and the group."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from .faults import BadRecord, option, show, show_all
from .labels import is_missing
from .record import ReadOptions

# In each pair, the second set counts only where nothing in the first is found.
TEXT_NAMES = (
    {"text"},
    {"texts", "content", "body", "document", "sentence", "review", "message", "comment", "tweet"}
    | {"commenttext", "reviewtext", "fulltext"},
)
LABEL_NAMES = (
    {"label", "labels", "cats", "accept"},
    {"category", "categories", "class", "classes", "tag", "tags", "topic", "topics"}
    | {"sentiment", "target", "intent"},
)
LIST_NAMES = {"labels", "cats", "accept", "categories", "classes", "tags", "topics"}
_FLAG = re.compile(r"\s*([01]([.,]0+)?(e[+-]?0+)?|true|false)\s*", re.IGNORECASE)


@dataclass(frozen=True)
class Columns:
    """Names as the file spells them. `flags` are columns of 0 and 1, one for each label."""

    text: str
    label: str | None = None
    flags: tuple[str, ...] = ()
    id: str | None = None
    group: str | None = None
    # Prodigy's verdict on the record, and the labels that it offered.
    answer: str | None = None
    choices: str | None = None

    @property
    def used(self) -> list[str]:
        names = [self.text, self.label, *self.flags, self.id, self.group, self.answer, self.choices]
        return [name for name in dict.fromkeys(names) if name is not None]


def fold(name: str) -> str:
    """A name without what people vary: case, spaces, hyphens and underscores."""
    return re.sub(r"[\s_\-\ufeff\u200b]+", "", unicodedata.normalize("NFKC", name)).casefold()


def find_columns(
    names: Sequence[str], sample: Sequence[Mapping[str, Any]], options: ReadOptions, labelled: bool
) -> Columns:
    """Match the options, or else the usual names, with `names`. `sample` is the first rows."""
    text = _pick(names, options.text_field, TEXT_NAMES, "text_field")
    if text is None:
        raise _missing("text_field", "no text field", names)
    id_ = _pick(names, options.id_field, ({"id"},), "id_field")
    group = _pick(names, options.group_field, (), "group_field")
    if not labelled:
        return Columns(text, id=id_, group=group)
    given = options.label_field
    label = None
    if given and "," in given and given not in names:
        parts = [part.strip() for part in given.split(",") if part.strip()]
        flags = tuple(_given(names, part, "label_field") for part in parts)
    else:
        others = names if given else [name for name in names if name != text]
        label = _pick(others, given, LABEL_NAMES, "label_field")
        rest = [name for name in others if name.strip() and name not in (id_, group)]
        flags = () if label is not None else _flag_columns(rest, sample)
    answer, choices = (name if name in names else None for name in ("answer", "options"))
    if label is None and not flags and answer is None:
        raise no_label_field(names)
    return Columns(text, label, flags, id_, group, answer, choices)


def no_label_field(names: Sequence[str]) -> BadRecord:
    advice = " If each label has a 0/1 column, name them all, joined by commas."
    return _missing("label_field", "no label field", names, advice)


def _pick(
    names: Sequence[str], given: str | None, usual: Sequence[set[str]], setting: str
) -> str | None:
    if given:
        return _given(names, given, setting)
    for known in usual:
        if matches := [name for name in names if fold(name) in known]:
            return _only(matches, setting)
    return None


def _given(names: Sequence[str], given: str, setting: str) -> str:
    matches = [name for name in names if name == given]
    matches = matches or [name for name in names if fold(name) == fold(given)]
    if not matches:
        raise _missing(setting, f"no field {show(given)}", names)
    return _only(matches, setting)


def _only(matches: list[str], setting: str) -> str:
    if len(matches) > 1:
        remedy = f"Choose one with {option(setting)}."
        raise BadRecord(
            "ambiguous field",
            f"the {setting.removesuffix('_field')} could be in any of {show_all(matches)}.",
            remedy if len(set(matches)) > 1 else "Rename one of them.",
        )
    return matches[0]


def _missing(setting: str, problem: str, names: Sequence[str], advice: str = "") -> BadRecord:
    return BadRecord(
        f"no {setting.removesuffix('_field')}",
        f"{problem} among {show_all(list(names))}.",
        f"Name the right one with {option(setting)}.{advice}",
    )


def _flag_columns(names: list[str], sample: Sequence[Mapping[str, Any]]) -> tuple[str, ...]:
    """All of `names`, if there are several and each holds mostly 0 and 1. One alone could as
    well be two classes, and one among other columns could be anything."""
    columns = [[row[name] for row in sample if not is_missing(row.get(name))] for name in names]
    if len(names) < 2 or len(set(names)) < len(names) or not any(columns):
        return ()
    for values in columns:
        if sum(bool(_FLAG.fullmatch(str(value))) for value in values) < 0.75 * len(values):
            return ()
    return tuple(names)
