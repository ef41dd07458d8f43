"""Stretches of text without whitespace. spaCy's rules take each as a whole: they search it once
for every colon, in case it is a URL, and once for every mark that they take off its ends."""

import re
from collections.abc import Iterator

from ..sources.faults import BadRecord
from .rules import Rules

# A stretch with more than MAX_MARKS of either kind may be this long.
MAX_MARKS = 100
MAX_WITH_COLONS = 50_000
MAX_WITH_AFFIXES = 3_000
_AFFIX_CHARS = 64

_SPACE = re.compile(r"\s")
_LAST_SPACE = re.compile(r".*\s", re.DOTALL)


def check_stretches(text: str, rules: Rules) -> None:
    """Raise `BadRecord` if `text` would take quadratic time to tokenise."""
    for start, stop in _long_stretches(text):
        if stop - start > MAX_WITH_COLONS and text.count(":", start, stop) > MAX_MARKS:
            marks, limit = "colons", MAX_WITH_COLONS
        elif stop - start > MAX_WITH_AFFIXES and _has_many_affixes(text, start, stop, rules):
            marks, limit = "marks at their ends", MAX_WITH_AFFIXES
        else:
            continue
        raise BadRecord(
            "too long without whitespace",
            f"{stop - start:,} characters in a row, from character {start + 1:,} on, have no "
            f"whitespace and over {MAX_MARKS} {marks}. The limit for such text is {limit:,}, "
            "since spaCy's tokenizer takes quadratic time on it.",
            "Remove that part of the text, or put spaces or line breaks in it.",
        )


def _long_stretches(text: str) -> Iterator[tuple[int, int]]:
    """All that may be over a limit. Each covers a whole step, so most text is never looked at."""
    step, at = MAX_WITH_AFFIXES // 2, 0
    while at + step <= len(text):
        space = _SPACE.search(text, at)
        stop = space.start() if space else len(text)
        if stop >= at + step:
            before = _LAST_SPACE.match(text, max(at - step, 0), at)
            yield before.end() if before else 0, stop
        at = max(at + step, stop + 1)


def _has_many_affixes(text: str, start: int, stop: int, rules: Rules) -> bool:
    prefix, suffix = rules.matchers["prefix_search"], rules.matchers["suffix_search"]
    n_affixes = 0
    while n_affixes <= MAX_MARKS and stop - start > _AFFIX_CHARS:
        if prefix and (found := prefix(text[start : start + _AFFIX_CHARS])) and found[0]:
            start += len(found[0])
        elif suffix and (found := suffix(text[stop - _AFFIX_CHARS : stop])) and found[0]:
            stop -= len(found[0])
        else:
            break
        # A row of dots, say, is one affix however long it is.
        n_affixes += len(found[0]) < _AFFIX_CHARS
    return n_affixes > MAX_MARKS
