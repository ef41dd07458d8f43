"""Whether `membound explain` finds what a model relies on, and the memory that it takes.

Both models are trained on movie reviews. Removal: take the strongest passages for the predicted
label out of each test review, and compare with taking out at least as much text at random.
Planting: hide one scathing sentence in State of the Union addresses, and explain "neg".
"""

import argparse
import json
import os
import random
from pathlib import Path
from typing import Any

import numpy
import srsly
from spacy.language import Language

from scripts.demo_data import split_addresses
from spacy_membound import classify, explain, load_bounded
from spacy_membound.units import format_bytes

from .accuracy_data import write_task
from .commands import adapt_config, spacy_command
from .measure import measure, print_table, save_result, work_dir

N_REMOVED = 3
BUDGET = "384MiB"
EVIDENCE = "The worst, most boring and stupid film of the year, a ridiculous and awful waste."
LENGTHS = {"linear": (20_000, 200_000, 1_000_000), "reference": (20_000, 200_000)}


def train(name: str, work: Path) -> Path:
    """A finished run is reused."""
    options = ["--paths.train", work / "train.jsonl", "--paths.dev", work / "dev.jsonl"]
    if name == "linear":
        config = work / "linear.cfg"
        measure(spacy_command("membound", "init-config", config, "--force")).check()
    else:
        config = adapt_config(work)
        options += ["--training.max_epochs", 2, "--training.eval_frequency", 10**6]
        options += ["--training.batcher.size", 8]
    command = ["train", config, "-o", work / name, "--resume", *options]
    measure(spacy_command("membound", *command)).check()
    return work / name / "model-best"


def without(text: str, passages: list[dict[str, Any]]) -> str:
    for passage in sorted(passages, key=lambda passage: -passage["start"]):
        text = text[: passage["start"]] + text[passage["end"] :].lstrip()
    return text


def remove_passages(nlp: Language, records: list[dict[str, Any]]) -> dict[str, float]:
    rng, texts = random.Random(0), [record["text"] for record in records]
    drops, shares, right = [], [], []
    for record, text, row in zip(records, texts, explain(nlp, texts, top_k=10**6)):
        passages = row["passages"]
        top = [passage for passage in passages if passage["weight"] > 0][:N_REMOVED]
        n_chars, drawn = sum(len(passage["text"]) for passage in top), []
        for passage in rng.sample(passages, len(passages)):
            if sum(len(other["text"]) for other in drawn) < n_chars:
                drawn.append(passage)
        variants = [text, without(text, top), without(text, drawn)]
        before, *after = (found["cats"][row["label"]] for found in classify(nlp, variants))
        drops.append([before - score for score in after])
        shares.append(n_chars / len(text))
        right.append(row["label"] == record["label"])
    top_drop, random_drop = numpy.mean(drops, axis=0).tolist()
    return {
        "accuracy": float(numpy.mean(right)),
        "share_removed": float(numpy.mean(shares)),
        "top_drop": top_drop,
        "random_drop": random_drop,
        "random_change": float(numpy.abs(drops)[:, 1].mean()),
    }


def plant(model: Path, n_tokens: int, work: Path) -> dict[str, Any]:
    """`n_tokens` counts words between spaces, so the tokenizer finds a few more."""
    addresses = (record["text"] for part in split_addresses(0).values() for record in part)
    words = " ".join(addresses).split()[:n_tokens]
    text = " ".join(words)
    offset = text.index(". ", int(0.7 * len(text))) + 2
    srsly.write_jsonl(work / "long.jsonl", [{"text": f"{text[:offset]}{EVIDENCE} {text[offset:]}"}])
    options = ["--label", "neg", "--top-k", 100, "--max-memory", BUDGET]
    command = ["explain", model, work / "long.jsonl", work / "found.jsonl", *options]
    run = measure(spacy_command("membound", *command)).check()
    passages = json.loads((work / "found.jsonl").read_text(encoding="utf8"))["passages"]
    ranks = (i for i, p in enumerate(passages, 1) if p["start"] <= offset + 20 < p["end"])
    return {"n_words": len(words), "rank": next(ranks, None), "peak_bytes": run.peak_bytes}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nltk-data", type=Path, default=os.environ.get("NLTK_DATA"))
    parser.add_argument("--quick", action="store_true", help="a smoke run; writes no result")
    args = parser.parse_args()
    work = work_dir("explain-quick" if args.quick else "explain")
    write_task("movie_reviews", 0, work, nltk_data=args.nltk_data, quick=args.quick)
    records = list(srsly.read_jsonl(work / "test.jsonl"))
    removal, planted = {}, []
    for name, lengths in LENGTHS.items():
        model = train(name, work)
        removal[name] = remove_passages(load_bounded(model), records)
        for n_tokens in [2000] if args.quick else lengths:
            planted.append({"model": name, **plant(model, n_tokens, work)})
        print(name, removal[name], planted[-1], flush=True)
    print_table(
        ["Model", "Accuracy", "Text removed", "Drop, top", "Drop, random", "Change, random"],
        [[name, *(f"{x:.4f}" for x in row.values())] for name, row in removal.items()],
    )
    print_table(
        ["Model", "Words", "Rank of the planted sentence", "Peak"],
        [
            [row["model"], f"{row['n_words']:,}", row["rank"], format_bytes(row["peak_bytes"])]
            for row in planted
        ],
    )
    if not args.quick:
        save_result("explain", {"removal": removal, "budget": BUDGET, "planted": planted})


if __name__ == "__main__":
    main()
