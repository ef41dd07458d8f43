"""The fingerprints that version 0.1.0 wrote, so that its runs and folds can go on.

They covered the versions of this package and of spaCy as well as the data.
"""

import hashlib
import json
import re
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import spacy
from spacy.language import Language

from ...corpus.view import View
from ...store.keys import digest, tokenizer_key

_VERSION, _STORE_FORMAT = "0.1.0", 1
_READ_OPTIONS = (
    *("text_field", "label_field", "id_field", "group_field"),
    *("encoding", "delimiter", "label_delimiter", "on_error"),
)
_LONG_DOCS = ("long_docs", "max_tokens", "stride", "keep", "pool")
_READER_SETTINGS = (
    *("@readers", "limit", "augmenter", "holdout", "split", "split_seed"),
    *_READ_OPTIONS,
    *_LONG_DOCS,
)


def came_later(setting: str) -> bool:
    """Whether a dotted name is one of the training reader's that version 0.1.0 didn't have."""
    name = setting.removeprefix("corpora.train.")
    return name != setting and name.partition(".")[0] not in _READER_SETTINGS


def released_fingerprint(
    nlp: Language, view: View, reader: Mapping[str, Any], runs: Iterable[Path]
) -> str:
    """Of `view`, which the config block `reader` gave, as the `runs` would have recorded it."""
    options = {name: reader[name] for name in _READ_OPTIONS}
    versions = [_STORE_FORMAT, sys.byteorder, _VERSION, _spacy_version(runs)]
    store = digest(
        [
            view.store.content_key,
            digest([_VERSION, options, max(reader["limit"], 0)]),
            tokenizer_key(nlp, versions),
        ]
    )
    long_docs = ", ".join(f"{name}={getattr(view.long_docs, name)!r}" for name in _LONG_DOCS)
    description = f"{store} Policy({long_docs})".encode()
    return hashlib.sha256(description + view.docs.astype("<u4").tobytes()).hexdigest()


def _spacy_version(runs: Iterable[Path]) -> str:
    """A model's meta.json asks for the spaCy that saved it, or a later one."""
    for path in (path for run in runs for path in run.glob("model-*/meta.json")):
        with suppress(OSError, ValueError, KeyError, TypeError):
            return re.split("[=,]", json.loads(path.read_bytes())["spacy_version"])[1]
    return spacy.__version__
