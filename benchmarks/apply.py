"""`membound apply` on raw text: peak memory against input size, and speed against `nlp.pipe`.

Both sides are whole commands that read JSONL, load the reference model and write JSONL.
"""

import argparse
import json
import sys
from pathlib import Path

import numpy
from spacy.training import Example
from spacy.util import fix_random_seed, load_config, load_model_from_config

from spacy_membound.units import MiB, format_bytes

from .commands import STOCK_CONFIG, spacy_command
from .measure import Measured, measure, print_table, save_result, work_dir
from .synthetic import write_corpus

LENGTH = 2000
# One token in five is a word that never occurs again.
NEW_WORD_RATE = 0.2

# Stock gets eight documents a batch, which keeps its memory to a few hundred MiB.
STOCK = """
import json, sys, spacy
nlp = spacy.load(sys.argv[1])
with open(sys.argv[2], encoding="utf8") as lines, open(sys.argv[3], "w") as out:
    for doc in nlp.pipe((json.loads(line)["text"] for line in lines), batch_size=8):
        out.write(json.dumps({"cats": doc.cats}) + "\\n")
"""


def make_model(work: Path) -> Path:
    """The reference model after a few stock updates, so that its scores are not all alike."""
    fix_random_seed(0)
    nlp = load_model_from_config(load_config(STOCK_CONFIG), auto_fill=True)
    rows = read_rows(write_corpus(work / "train.jsonl", n_docs=26, length=100))
    labels = sorted({row["label"] for row in rows})
    examples = [
        Example.from_dict(
            nlp.make_doc(row["text"]), {"cats": {label: label == row["label"] for label in labels}}
        )
        for row in rows
    ]
    optimizer = nlp.initialize(lambda: examples)
    for _ in range(4):
        nlp.update(examples, sgd=optimizer)
    nlp.to_disk(work / "model")
    return work / "model"


def read_rows(path: Path) -> list[dict]:
    return [json.loads(line) for line in path.read_text(encoding="utf8").splitlines()]


def run(system: str, model: Path, n_tokens: int, work: Path) -> tuple[Measured, numpy.ndarray]:
    print(f"{system}, {n_tokens:,} tokens ...", flush=True)
    data, out = work / "texts.jsonl", work / "predictions.jsonl"
    write_corpus(data, n_docs=n_tokens // LENGTH, length=LENGTH, new_word_rate=NEW_WORD_RATE)
    ours = spacy_command("membound", "apply")
    command = ours if system == "membound apply" else [sys.executable, "-c", STOCK]
    measured = measure([*command, model, data, out]).check()
    return measured, numpy.array([list(row["cats"].values()) for row in read_rows(out)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a smoke run; writes no result")
    args = parser.parse_args()
    small, large = (20_000, 100_000) if args.quick else (1_000_000, 10_000_000)
    work = work_dir("apply")
    model = make_model(work)
    cases = [("nlp.pipe", small), ("membound apply", small), ("membound apply", large)]
    measured, scores = zip(*(run(system, model, n, work) for system, n in cases))
    runs = [
        {"system": system, "n_tokens": n, "peak_bytes": m.peak_bytes, "seconds": m.seconds}
        for (system, n), m in zip(cases, measured)
    ]
    stock, ours, ours_large = measured
    summary = {
        "speedup": stock.seconds / ours.seconds,
        "peak_growth": ours_large.peak_bytes / ours.peak_bytes - 1,
        "largest_score_difference": float(abs(scores[0] - scores[1]).max()),
    }
    print()
    print_table(
        ["Command", "Tokens", "Peak memory", "Seconds", "Tokens/s, start-up included"],
        [
            [
                name,
                f"{n:,}",
                format_bytes(m.peak_bytes),
                f"{m.seconds:.1f}",
                f"{n / m.seconds:,.0f}",
            ]
            for (name, n), m in zip(cases, measured)
        ],
    )
    print_table(
        ["Figure", "Measured", "Target"],
        [
            ["Speed against nlp.pipe", f"{summary['speedup']:.1f}x", "at least 3x"],
            ["Peak on the larger input", f"{summary['peak_growth']:+.1%}", "within 10%"],
            ["Peak", format_bytes(ours_large.peak_bytes), f"under {format_bytes(384 * MiB)}"],
            ["Largest score difference", f"{summary['largest_score_difference']:.1e}", "1e-05"],
        ],
    )
    if not args.quick:
        save_result("apply", {"new_word_rate": NEW_WORD_RATE, "runs": runs, **summary})


if __name__ == "__main__":
    main()
