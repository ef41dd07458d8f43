"""A group's spans as wordpieces, each linked to the tokens that it spells."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import chain
from typing import Any

import numpy
from numpy.typing import NDArray
from spacy.tokens import Doc
from spacy.vocab import Vocab
from spacy_transformers.align import get_alignment

from ...batching import batched
from ...messages import warn
from ...tokens.documents import Documents
from .spans import SpanRule

# Tokens that go to Hugging Face's tokenizer at once.
_BLOCK = 2048
# Of a longer span, only as much is read as it takes to pass the model's limit by this many
# wordpieces. What follows can't change those before the limit.
_SPARE_PIECES = 256


@dataclass
class Span:
    """Tokens are numbered through the group. Wordpiece `pieces[i]` belongs to `tokens[i]`."""

    doc: int
    # Its first token's place in its document.
    offset: int
    start: int
    stop: int
    ids: list[int]
    types: list[int] | None
    tokens: NDArray
    pieces: NDArray


def read_spans(documents: Documents, rule: SpanRule, tokenizer: Any) -> Iterator[Span]:
    """In order. As in stock, a span loses the wordpieces past the tokenizer's limit, and
    one without any wordpiece is left out."""
    firsts = (documents.lengths.cumsum() - documents.lengths).tolist()
    limit = tokenizer.model_max_length
    ranges = ((doc, *span) for doc in range(len(documents)) for span in rule.cut(documents, doc))
    for block in batched(ranges, _BLOCK, weight=lambda span: span[2] - span[1]):
        docs, starts, stops = numpy.array(block).T
        n_read = _BLOCK
        while True:
            ends = numpy.minimum(stops, starts + n_read)
            encoded = _encode(documents, docs, starts, ends, tokenizer)
            if ends[0] == stops[0] or len(encoded[0][0]) > limit + _SPARE_PIECES:
                break
            n_read *= 2
        for (doc, start, stop), (ids, types, tokens, pieces) in zip(block, encoded):
            if len(ids) > limit:
                warn_of_cut(limit)
                ids, types, inside = ids[:limit], types and types[:limit], pieces < limit
                tokens, pieces = tokens[inside], pieces[inside]
            first = firsts[doc] + start
            if ids:
                yield Span(
                    doc, start, first, first + stop - start, ids, types, tokens + first, pieces
                )


@cache
def warn_of_cut(limit: int) -> None:
    warn(
        f"A span has more than the {limit} wordpieces that the transformer takes, so its end is "
        "not read, as in stock spaCy. To read it all, use strided_spans.v1 with a smaller window."
    )


def _encode(
    documents: Documents, docs: NDArray, starts: NDArray, stops: NDArray, tokenizer: Any
) -> list[tuple[list[int], list[int] | None, NDArray, NDArray]]:
    batch = documents.read((), docs, starts, stops)
    words, spaces = batch.words(), batch.spaces
    sizes = numpy.fromiter(map(len, words), "int64", len(words))
    word_ends = (sizes + spaces).cumsum() - spaces
    word_starts = word_ends - sizes
    edges = numpy.concatenate([[0], batch.lengths.cumsum()]).tolist()
    parts = [slice(a, b) for a, b in zip(edges, edges[1:])]
    text = batch.text()
    encoded = tokenizer(
        [text[word_starts[part.start] : word_ends[part.stop - 1]] for part in parts],
        return_attention_mask=False,
        return_offsets_mapping=tokenizer.is_fast,
        verbose=False,
    )
    results = []
    for i, (part, ids) in enumerate(zip(parts, encoded["input_ids"])):
        if tokenizer.is_fast:
            offsets = numpy.fromiter(chain.from_iterable(encoded["offset_mapping"][i]), "int64")
            offsets += word_starts[part.start]
            links = _link_by_offsets(word_starts[part], word_ends[part], *offsets.reshape(-1, 2).T)
        else:
            links = _link_by_spelling(words[part], spaces[part].tolist(), ids, tokenizer)
        types = encoded["token_type_ids"][i] if "token_type_ids" in encoded else None
        results.append((ids, types, *links))
    return results


def _link_by_offsets(
    word_starts: NDArray, word_ends: NDArray, starts: NDArray, ends: NDArray
) -> tuple[NDArray, NDArray]:
    """A wordpiece belongs to each token that it overlaps, or else to the one before its space."""
    first, stop = word_ends.searchsorted(starts, side="right"), word_starts.searchsorted(ends)
    first = numpy.minimum(first, stop - 1)
    counts = numpy.where(ends > starts, stop - first, 0)
    pieces = numpy.arange(len(counts)).repeat(counts)
    return numpy.arange(len(pieces)) + (first - (counts.cumsum() - counts))[pieces], pieces


def _link_by_spelling(
    words: list[str], spaces: list[bool], ids: list[int], tokenizer: Any
) -> tuple[NDArray, NDArray]:
    """A tokenizer written in Python gives no offsets."""
    span = Doc(Vocab(), words=words, spaces=spaces)[:]
    strings = tokenizer.convert_ids_to_tokens(ids)
    align: Any = get_alignment([span], [strings], tokenizer.all_special_tokens)
    return numpy.arange(len(words)).repeat(align.lengths), align.data.ravel().astype("int64")
