"""Real text cut to given lengths, and the models that the transformer benchmarks train."""

from collections.abc import Iterable
from functools import cache
from pathlib import Path

import spacy
from spacy.tokens import Doc, DocBin

from scripts.demo_data import split_addresses

from .measure import ROOT

STOCK_CONFIG = ROOT / "configs" / "transformer-stock.cfg"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
DISTILBERT = "distilbert/distilbert-base-uncased"
LABELS = ("a", "b")


@cache
def addresses() -> Doc:
    """Over 120,000 tokens of recent State of the Union addresses."""
    text = " ".join(record["text"] for record in reversed(split_addresses()["train"]))
    return spacy.blank("en").tokenizer(text[:700_000])


def write_docs(path: Path, lengths: Iterable[int]) -> Path:
    """Consecutive passages, with alternating labels."""
    docs, start = DocBin(attrs=["ORTH", "NORM"]), 0
    for i, length in enumerate(lengths):
        doc = addresses()[start : start + length].as_doc()
        assert len(doc) == length
        doc.cats = {label: float(label == LABELS[i % 2]) for label in LABELS}
        docs.add(doc)
        start += length
    docs.to_disk(path)
    return path


def build_bert(folder: Path) -> Path:
    """A random model of BERT-base's shape, which needs no download."""
    from tokenizers import BertWordPieceTokenizer
    from transformers import BertConfig, BertModel, BertTokenizerFast

    pieces = BertWordPieceTokenizer()
    pieces.train_from_iterator([addresses().text], show_progress=False)
    folder.mkdir(exist_ok=True)
    pieces.save_model(str(folder))
    BertTokenizerFast.from_pretrained(folder, model_max_length=512).save_pretrained(folder)
    BertModel(BertConfig()).save_pretrained(folder)
    return folder
