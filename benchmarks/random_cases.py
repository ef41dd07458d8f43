"""A training run drawn from a seed: its model, data, format, batches, budget and cache."""

import csv
import gzip
import json
import math
import random
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow.json
import pyarrow.parquet
import srsly

from .synthetic import write_corpus

PRESETS = ("linear", "cnn")
# The last three are the reference config: as it is, with a full-sized bag of words, and with an
# encoder that the engine doesn't know.
MODELS = (*PRESETS, "linear", "maxout", "maxout", "maxout+bow", "mish")
FORMATS = ("jsonl", "jsonl.gz", "json", "csv", "tsv", "parquet", "spacy")
# So that a run takes a few seconds: the most tokens in a batch, and in all of a run's steps.
_BATCH_TOKENS = {"linear": 200_000, "mish": 8_000}
_RUN_TOKENS = {"linear": 1_000_000, "mish": 16_000}
_ENCODE = "components.tok2vec.model.encode"


@dataclass(frozen=True)
class Case:
    seed: int
    model: str
    # Of the reference config's encoder.
    width: int
    depth: int
    averages: bool
    format: str
    n_docs: int
    length: int
    long_tail: bool
    new_word_rate: float
    n_labels: int
    long_docs: str
    batch_docs: int
    steps: int
    command: str
    cache: str
    budget_mib: int


def draw(seed: int) -> Case:
    rng = random.Random(seed)

    def between(least: float, most: float) -> int:
        return round(math.exp(rng.uniform(math.log(least), math.log(max(most, least)))))

    model = rng.choice(MODELS)
    batch_tokens = _BATCH_TOKENS.get(model, 20_000)
    length = between(5, batch_tokens)
    n_docs = min(max(between(20_000, 1_000_000) // length, 6), 60_000)
    long_docs = rng.choice(["whole"] * 4 + ["truncate", "window"])
    piece = length if long_docs == "whole" else min(length, 512)
    batch_docs = between(1, min(batch_tokens // piece, n_docs))
    return Case(
        seed=seed,
        model=model,
        width=rng.choice([32, 64, 96, 96, 128]),
        depth=rng.randint(1, 6),
        averages=rng.random() < 0.25,
        format=rng.choice(FORMATS),
        n_docs=n_docs,
        length=length,
        long_tail=rng.random() < 0.25,
        new_word_rate=rng.choice([0.005, 0.005, 0.05, 0.2]),
        n_labels=between(2, min(n_docs // 3, 500)),
        long_docs=long_docs,
        batch_docs=batch_docs,
        steps=min(max(_RUN_TOKENS.get(model, 40_000) // (batch_docs * piece), 2), 40),
        command=rng.choice(["spacy train", "membound train"]),
        cache=rng.choice(["cold", "warm"]),
        budget_mib=between(144, 1024) // 8 * 8,
    )


def write_data(case: Case, folder: Path) -> dict[str, Path]:
    """The config's paths. Dev has a tenth of the documents, or about 20,000 tokens."""
    n_dev = max(min(case.n_docs // 10, 20_000 // case.length), 2)
    paths = {}
    for i, (role, n_docs) in enumerate([("train", case.n_docs), ("dev", n_dev)]):
        path = write_corpus(
            folder / f"{role}.{'spacy' if case.format == 'spacy' else 'jsonl'}",
            n_docs=n_docs,
            length=case.length,
            n_labels=case.n_labels,
            seed=2 * case.seed + i,
            long_tail=case.long_tail,
            new_word_rate=case.new_word_rate,
        )
        paths[f"paths.{role}"] = target = folder / f"{role}.{case.format}"
        if target != path:
            _convert(path, target, case.format)
    return paths


def _convert(source: Path, target: Path, kind: str) -> None:
    if kind == "jsonl.gz":
        with source.open("rb") as plain, gzip.open(target, "wb", compresslevel=1) as packed:
            shutil.copyfileobj(plain, packed)
    elif kind == "parquet":
        whole = pyarrow.json.ReadOptions(block_size=source.stat().st_size + 1)
        pyarrow.parquet.write_table(pyarrow.json.read_json(source, whole), target)
    elif kind == "json":
        target.write_text(json.dumps(list(srsly.read_jsonl(source))), encoding="utf8")
    else:
        with target.open("w", encoding="utf8", newline="") as file:
            table = csv.DictWriter(file, ["text", "label"], delimiter=",\t"[kind == "tsv"])
            table.writeheader()
            table.writerows(srsly.read_jsonl(source))  # type: ignore[arg-type]


def config_changes(case: Case) -> dict[str, Any]:
    """What the case sets in its preset, or in the reference config."""
    batcher = {"@batchers": "spacy.batch_by_sequence.v1", "size": case.batch_docs}
    changes: dict[str, Any] = {
        "training.batcher": batcher | {"get_length": None},
        "training.max_steps": case.steps,
        "training.max_epochs": 0,
        "training.eval_frequency": case.steps,
    }
    if case.long_docs != "whole":
        changes |= {"corpora.train.long_docs": case.long_docs, "corpora.train.max_tokens": 512}
    if case.model in PRESETS:
        return changes
    encode = {"width": case.width, "depth": case.depth, "window_size": 1}
    if case.model == "mish":
        changes[_ENCODE] = {"@architectures": "spacy.MishWindowEncoder.v2", **encode}
    else:
        changes |= {f"{_ENCODE}.{key}": value for key, value in encode.items()}
    if case.model == "maxout+bow":
        changes["components.textcat.model.linear_model"] = {
            "@architectures": "spacy.TextCatBOW.v3",
            "exclusive_classes": True,
            "ngram_size": 2,
            "no_output_layer": False,
            "length": 262_144,
        }
    return changes | {
        "components.tok2vec.model.embed.width": case.width,
        "components.textcat.model.tok2vec.width": case.width,
        "training.optimizer.use_averages": case.averages,
    }
