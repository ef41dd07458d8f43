"""What a plan needs to know about a corpus."""

from dataclasses import dataclass


@dataclass(frozen=True)
class CorpusStats:
    """Lengths are in tokens. With windows, one document gives several examples."""

    n_examples: int
    n_docs: int
    n_tokens: int
    max_length: int
    median_length: int
    labels: tuple[str, ...]
    index_bytes: int
    disk_bytes: int
    # What the reader takes for a moment at the start of each epoch, to run an augmenter.
    reader_bytes: int = 0
    # The measured peak of the process tree, if this process tokenised the corpus.
    build_peak: int = 0
