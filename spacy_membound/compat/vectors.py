"""The hash function of floret vectors."""

from spacy.vectors import Vectors


def floret_hashes(vectors: Vectors, ngram: str) -> list[int]:
    """One hash for each table row that `ngram` adds to a word's vector."""
    return vectors._get_ngram_hashes(ngram)
