"""A question about regular expressions that only Python's own parser for them can answer."""

import re
import sys
from functools import lru_cache
from importlib import import_module
from string import ascii_letters
from typing import Any

_parser = import_module("re._parser" if sys.version_info >= (3, 11) else "sre_parse")
_LETTERS = frozenset(map(ord, ascii_letters))


@lru_cache(maxsize=32)
def may_match_letters(pattern: re.Pattern[str]) -> bool:
    """False only if the pattern matches nowhere in any string of ASCII letters."""
    # Ignoring case, signs such as the kelvin's match letters.
    return bool(pattern.flags & re.IGNORECASE) or _may_match(
        _parser.parse(pattern.pattern, pattern.flags)
    )


def _may_match(sequence: Any) -> bool:
    return all(_step_may_match(str(kind), value) for kind, value in sequence)


def _step_may_match(kind: str, value: Any) -> bool:
    match kind:
        case "LITERAL":
            return value in _LETTERS
        case "RANGE":
            return any(value[0] <= letter <= value[1] for letter in _LETTERS)
        case "CATEGORY":
            return str(value) not in ("CATEGORY_DIGIT", "CATEGORY_SPACE")
        case "IN":
            return any(_may_match([member]) for member in value)
        case "BRANCH":
            return any(map(_may_match, value[1]))
        case "SUBPATTERN":
            _, added_flags, _, inner = value
            return bool(added_flags) or _may_match(inner)
        case "MAX_REPEAT" | "MIN_REPEAT":
            return value[0] == 0 or _may_match(value[2])
        case "ASSERT":
            return _may_match(value[1])
    return True
