"""Long texts for a tokenizer whose rules are unknown."""

import re
from collections.abc import Callable, Iterator

from spacy.tokens import Doc

# A text that a tokenizer fails on is cut no shorter: its length is then not the cause.
_SHORTEST = 64
# The last line break, or else end of a sentence, or else whitespace, before more text.
_PLACES = [
    re.compile(rf".*(?:{end})(?=\S)", re.DOTALL)
    for end in (r"\n[ \t]{0,80}", r"[。！？]|[.!?]\s", r"\s")
]


def cut_text(text: str, size: int) -> Iterator[str]:
    """Pieces of at most `size` characters, cut where a tokenizer is least likely to mind."""
    start = 0
    while len(text) - start > size:
        found = (place.match(text, start + size // 2, start + size + 1) for place in _PLACES)
        stop = next((match.end() for match in found if match), start + size)
        yield text[start:stop]
        start = stop
    yield text[start:]


def tokenize_in_parts(tokenizer: Callable[[str], Doc], text: str) -> Iterator[Doc]:
    """One `Doc`, or several if the text is too long for the tokenizer. Those with a limit, such
    as Sudachi, don't state it, and each has an error of its own."""
    try:
        doc = tokenizer(text)
    except Exception as error:
        if isinstance(error, MemoryError) or len(text) <= _SHORTEST:
            raise
    else:
        yield doc
        return
    for part in cut_text(text, len(text) * 2 // 3):
        yield from tokenize_in_parts(tokenizer, part)
