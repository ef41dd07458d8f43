"""Seeded synthetic corpora: Zipfian text with an open vocabulary and learnable labels.

Corpora with different seeds share their language and their labels' topic words, so one seed
makes a training set and another its dev set.
"""

import json
import re
import struct
import zlib
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy
import srsly
from spacy.attrs import NORM, ORTH, SENT_START
from spacy.lang.en import English
from spacy.lang.en.examples import sentences
from spacy.strings import get_string_id
from spacy.tokens import DocBin

NEW_WORD_RATE = 0.005
TOKENS_PER_FILE = 10_000_000
LONGEST = 25  # the end of the long tail, in multiples of the mean length

_MIN_LEXICON, _CORE_WORDS = 50_000, 8000
_TOPIC_RATE, _TOPIC_WORDS, _FIRST_TOPIC_RANK = 0.05, 20, 1000
_PUNCTUATION_RATE, _CAPITAL_RATE, _TAIL_SHARE = 0.12, 0.05, 0.005
_SYLLABLES = [consonant + vowel for consonant in "bdfghjklmnprstvz" for vowel in "aeiou"]


class _Lexicon(NamedTuple):
    """Form 2r is the word of rank r, and 2r + 1 the same capitalised. "," and "." come last."""

    forms: numpy.ndarray
    orths: numpy.ndarray
    norms: numpy.ndarray


class _Document(NamedTuple):
    label: int
    forms: numpy.ndarray
    spaces: numpy.ndarray
    new_words: dict[int, str]  # by position, in place of the form there


def write_corpus(
    path: str | Path,
    *,
    n_docs: int,
    length: int,
    n_labels: int = 13,
    seed: int = 0,
    long_tail: bool = False,
    new_word_rate: float = NEW_WORD_RATE,
    words: Iterable[str] = (),
) -> Path:
    """Write one .spacy or .jsonl file or, for a path with no suffix, a folder of .spacy files.

    Each document has `length` tokens, exactly those that spaCy's English tokenizer finds in its
    text. With `long_tail`, `length` is the mean, and one document in 200 has 4 to 25 times that.
    A share `new_word_rate` of the tokens are words that never occur again. `words` are real
    words, most frequent first; the default is the few hundred in spaCy's English data.
    The path appears only once it is complete.
    """
    path = Path(path)
    if path.suffix not in ("", ".spacy", ".jsonl"):
        raise ValueError(f"{path}: expected .spacy, .jsonl or no suffix, got {path.suffix}")
    rng = numpy.random.default_rng(seed)
    lexicon = _make_lexicon(tuple(words))
    lengths = _draw_lengths(rng, n_docs, length) if long_tail else numpy.full(n_docs, length)
    names = [f"label{i:02d}" for i in range(n_labels)]
    labels = rng.permutation(numpy.arange(n_docs) % n_labels)
    docs = (
        _draw_document(rng, lexicon, int(n), int(label), new_word_rate)
        for n, label in zip(lengths, labels)
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.partial")
    if path.suffix == ".jsonl":
        _write_jsonl(partial, docs, lexicon, names)
    elif path.suffix == ".spacy":
        _write_docbin(partial, docs, lengths, lexicon, names)
    else:
        partial.mkdir(exist_ok=True)
        per_file = max(TOKENS_PER_FILE // length, 1)
        for i, start in enumerate(range(0, n_docs, per_file)):
            part = lengths[start : start + per_file]
            _write_docbin(partial / f"{i:04d}.spacy", islice(docs, len(part)), part, lexicon, names)
    return partial.replace(path)


def _invent_word(number: int) -> str:
    word = ""
    while number:
        number, digit = divmod(number, len(_SYLLABLES))
        word += _SYLLABLES[digit]
    return word


@lru_cache(maxsize=1)
def _make_lexicon(words: tuple[str, ...]) -> _Lexicon:
    if not words:
        common = sorted(English.Defaults.stop_words, key=lambda word: (len(word), word))
        words = (*common, *re.findall(r"\w+", " ".join(sentences)))
    invented = map(_invent_word, range(len(_SYLLABLES), len(_SYLLABLES) + _MIN_LEXICON))
    # The tokenizer would split words such as "cant", and keep the full stop of "vs." or "A.".
    special = {rule.lower().rstrip(".") for rule in English.Defaults.tokenizer_exceptions}

    def usable(candidates: Iterable[str]) -> Iterator[str]:
        lowered = map(str.lower, candidates)
        return (w for w in lowered if re.fullmatch("[a-z]{2,20}", w) and w not in special)

    ranked = list(dict.fromkeys(usable(words)))
    ranked = list(dict.fromkeys([*ranked, *usable(invented)]))[: max(len(ranked), _MIN_LEXICON)]
    forms = [form for word in ranked for form in (word, word.capitalize())] + [",", "."]
    orths = numpy.array([get_string_id(form) for form in forms], dtype="uint64")
    norms = orths.copy()
    norms[1:-2:2] = orths[:-2:2]
    return _Lexicon(numpy.array(forms, dtype=object), orths, norms)


def _draw_lengths(rng: numpy.random.Generator, n_docs: int, mean: int) -> numpy.ndarray:
    scale = rng.lognormal(0, 0.4, n_docs)
    tail = rng.choice(n_docs, int(n_docs * _TAIL_SHARE), replace=False)
    multiples = numpy.geomspace(LONGEST, 4, len(tail))
    scale[tail] = 0
    scale *= (n_docs - multiples.sum()) / scale.sum()
    scale[tail] = multiples
    return numpy.maximum(numpy.rint(scale * mean), 1).astype(int)


def _zipf_ranks(uniform: numpy.ndarray, n_words: int) -> numpy.ndarray:
    """Ranks from 0. As in English, frequency falls as 1/r over the core words, then as 1/r²."""
    core_mass = numpy.log(_CORE_WORDS)
    mass = uniform * (core_mass + 1 - _CORE_WORDS / n_words)
    ranks = numpy.where(mass < core_mass, numpy.exp(mass), _CORE_WORDS / (1 + core_mass - mass))
    return ranks.astype(int) - 1


def _draw_document(
    rng: numpy.random.Generator, lexicon: _Lexicon, n: int, label: int, new_word_rate: float
) -> _Document:
    comma = len(lexicon.forms) - 2
    n_words = comma // 2
    rank, kind, case = rng.random((3, n))
    ranks = _zipf_ranks(rank, n_words)
    topical = kind < _TOPIC_RATE
    topic = _FIRST_TOPIC_RANK + label * _TOPIC_WORDS + (rank[topical] * _TOPIC_WORDS).astype(int)
    ranks[topical] = topic % n_words
    mark = kind > 1 - _PUNCTUATION_RATE
    mark[:1] = False
    mark[1:] &= ~mark[:-1]
    stop = mark & (rank < 0.45)
    capital = case < _CAPITAL_RATE
    capital[:1] = True
    capital[1:] |= stop[:-1]
    forms = numpy.where(mark, comma + stop, 2 * ranks + capital)
    spaces = numpy.zeros(n, dtype=bool)
    spaces[:-1] = ~mark[1:]
    new = numpy.flatnonzero((kind >= _TOPIC_RATE) & (kind < _TOPIC_RATE + new_word_rate) & ~mark)
    numbers = rng.integers(len(_SYLLABLES) ** 4, len(_SYLLABLES) ** 5, len(new))
    new_words = dict(zip(new.tolist(), map(_invent_word, numbers.tolist())))
    return _Document(label, forms, spaces, new_words)


def _write_jsonl(
    path: Path, docs: Iterable[_Document], lexicon: _Lexicon, names: Sequence[str]
) -> None:
    with path.open("w", encoding="utf8") as file:
        for doc in docs:
            tokens = lexicon.forms[doc.forms]
            tokens[list(doc.new_words)] = list(doc.new_words.values())
            tokens[doc.spaces] += " "
            file.write(json.dumps({"text": "".join(tokens), "label": names[doc.label]}) + "\n")


def _write_docbin(
    path: Path,
    docs: Iterable[_Document],
    lengths: numpy.ndarray,
    lexicon: _Lexicon,
    names: Sequence[str],
) -> None:
    """Stream what `DocBin(docs=...).to_disk` writes, with all its default attributes."""
    empty = DocBin()
    orth, norm, sent_start = map(empty.attrs.index, (ORTH, NORM, SENT_START))
    n_bytes = int(lengths.sum()) * len(empty.attrs) * 8
    if n_bytes >= 1 << 32:
        raise ValueError(f"{lengths.sum():,} tokens don't fit in one .spacy file: use a folder")
    used = numpy.zeros(len(lexicon.forms), dtype=bool)
    strings = {""}
    spaces, cats = [], []
    deflate = zlib.compressobj(1)
    with path.open("wb") as file:
        # msgpack by hand, as far as the tokens: a map of nine entries, and a bin 32.
        head = b"".join(
            map(srsly.msgpack_dumps, ("version", empty.version, "attrs", empty.attrs, "tokens"))
        )
        file.write(deflate.compress(b"\x89" + head + struct.pack(">BI", 0xC6, n_bytes)))
        for doc in docs:
            tokens = numpy.zeros((len(doc.forms), len(empty.attrs)), dtype="uint64")
            tokens[:, orth] = lexicon.orths[doc.forms]
            tokens[:, norm] = lexicon.norms[doc.forms]
            tokens[:1, sent_start] = 1
            for position, word in doc.new_words.items():
                tokens[position, orth] = tokens[position, norm] = get_string_id(word)
            file.write(deflate.compress(tokens.tobytes()))
            used[doc.forms] = True
            strings.update(doc.new_words.values())
            spaces.append(doc.spaces.tobytes())
            cats.append({name: float(i == doc.label) for i, name in enumerate(names)})
        strings.update(lexicon.forms[used], map(str.lower, lexicon.forms[used]))
        rest = {
            "spaces": b"".join(spaces),
            "lengths": lengths.astype("int32").tobytes(),
            "strings": sorted(strings),
            "cats": cats,
            "flags": [{"has_unknown_spaces": False}] * len(cats),
            "span_groups": [srsly.msgpack_dumps([])] * len(cats),
        }
        for key, value in rest.items():
            file.write(deflate.compress(srsly.msgpack_dumps(key) + srsly.msgpack_dumps(value)))
        file.write(deflate.flush())
