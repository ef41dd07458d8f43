"""The statistics of a corpus that spaCy's own reader will read, found in flat memory."""

from array import array
from collections import Counter
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy
from spacy.training.corpus import walk_corpus

from ..corpus.roles import corpus_block
from ..sources.faults import Faults
from ..sources.read import read_records
from ..sources.record import ReadOptions
from ..store.stats import CorpusStats

STOCK_READER = "spacy.Corpus.v1"


@dataclass(frozen=True)
class DocBinStats(CorpusStats):
    """spaCy's reader loads a file at a time, whole."""

    largest_file_tokens: int = 0


def survey_docbins(config: Any, role: str) -> DocBinStats | None:
    """For the "train" or "dev" corpus of an interpolated config. None unless it is read by
    `spacy.Corpus.v1`, and has documents."""
    block = corpus_block(config, role) or {}
    if block.get("@readers") != STOCK_READER or not block.get("path"):
        return None
    limit = block.get("limit") or None
    lengths = array("q")
    files: Counter[Any] = Counter()
    labels: dict[str, float] = {}
    for path in walk_corpus(block["path"], ".spacy"):
        if limit and len(lengths) >= limit:
            break
        for record in read_records(path, labelled=False):
            lengths.append(len(record.words or ()))
            files[path] += lengths[-1]
        # A pass of its own, since a document that is there for another component may have no cats.
        labelled = read_records(path, ReadOptions(on_error="skip"), faults=Faults())
        for record in islice(labelled, limit):
            labels.update(record.cats)
    if not any(lengths):
        return None
    found = numpy.array(lengths)[:limit]
    return DocBinStats(
        n_examples=len(found),
        n_docs=len(found),
        n_tokens=int(found.sum()),
        # The reader splits a longer document into sentences, or drops it.
        max_length=int(min(found.max(), block.get("max_length") or found.max())),
        median_length=int(numpy.median(found)),
        labels=tuple(labels),
        index_bytes=0,
        disk_bytes=0,
        largest_file_tokens=max(files.values()),
    )
