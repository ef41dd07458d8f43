"""Training tokens a second: the linear models, stock's bag of words, and fastText.

All start from prepared data, and leave out start-up and evaluation. Ours and stock's run
`python -m spacy train` with the configs that their init commands write. The preset runs
as shipped, and then it and .v1 run with the same tokens in every batch, so that lengths can be
compared. fastText has word pairs too, and all cores. Run it on an otherwise idle machine.
"""

import argparse
import json
import math
import os
import re
import sys
from collections.abc import Callable
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import srsly
from spacy.cli.init_config import init_config
from thinc.api import Config

from spacy_membound.config.init_config import build_config

from .accuracy_peers import fasttext_line
from .commands import cold_cache, edit_config, spacy_command
from .measure import ROOT, measure, print_table, save_result, work_dir
from .synthetic import write_corpus


class Case(NamedTuple):
    length: int
    n_labels: int
    n_docs: int
    # Stock's speed doesn't depend on the corpus's size, so it gets a smaller one.
    n_stock_docs: int
    epochs: int = 10


CASES = [Case(2000, 13, 1000, 200), Case(250, 4, 8000, 800), Case(30, 4, 20000, 4000)]
# Unlike the last, this store is too large to be kept in memory in this budget.
CASES.append(Case(30, 4, 100_000, 2000, epochs=3))
QUICK_CASES = [Case(250, 4, 200, 20, epochs=3)]
# What the preset's largest batch holds of 30-token texts.
BATCH_TOKENS = 1024 * 30
V1 = {
    "@architectures": "spacy-membound.TextCatLinear.v1",
    "exclusive_classes": True,
    "ngram_size": 2,
    "length": "auto",
    "rank": "auto",
    "nO": None,
}
# fastText's default, and the size that its authors use for classification.
FASTTEXT_DIMS = (100, 10)
# It gets this many times our epochs, since it notices their end up to 0.1 seconds late.
FASTTEXT_TIMES = 2
OURS = ("linear", "v2", "v1")
STOCK_EPOCHS = 2
# A run takes seconds, and a machine's speed drifts. So all take turns, and each counts at its best.
ROUNDS = 3


def time_spacy(config: Config, train: Path, work: Path, *, epochs: int) -> float:
    """Seconds of training. The first step, which alone evaluates, counts as an average one."""
    path, log = work / "config.cfg", work / "steps.json"
    config.to_disk(path, interpolate=False)
    changes = {
        "paths.train": train,
        "paths.dev": work / "dev.spacy",
        "training.max_epochs": epochs,
        "training.patience": 0,
        "training.eval_frequency": 10**9,
        "training.logger": {
            "@loggers": "benchmarks.TimingLogger.v1",
            "path": str(log),
            "logger": config["training"]["logger"],
        },
    }
    edit_config(path, path, changes)
    command = spacy_command("train", path, "--code", ROOT / "benchmarks" / "timing.py")
    measure(command, env={"SPACY_MEMBOUND_CACHE": str(work / "cache")}, interval=0.5).check()
    steps = json.loads(log.read_text())["steps"]
    seconds = steps[-1]["time"] - steps[0]["time"]
    return seconds * len(steps) / (len(steps) - 1)


def time_fasttext(path: Path, *, dim: int, epochs: int) -> float:
    """Seconds of training, from the speed that fastText prints. That leaves out its dictionary,
    and allocating its table, which can take longer than the epochs."""
    threads = os.cpu_count() or 1
    options = f"epoch={epochs}, dim={dim}, wordNgrams=2, thread={threads}"
    code = f"import sys, floret; floret.train_supervised(sys.argv[1], {options})"
    output = measure([sys.executable, "-c", code, path], interval=0.5).check().output
    speed = threads * int(re.findall(r"words/sec/thread: *(\d+)", output)[-1])
    # It counts a label and the end of a line as words.
    n_words = sum(len(line.split()) + 1 for line in path.read_bytes().splitlines())
    return epochs * n_words / speed


def prepare(case: Case, work: Path) -> dict[Any, Callable[[], float]]:
    """Write the case's data, and give the runs to time on it."""
    shape = {"length": case.length, "n_labels": case.n_labels}
    train = write_corpus(work / "train.jsonl", n_docs=case.n_docs, **shape)
    small = write_corpus(work / "small.spacy", n_docs=case.n_stock_docs, **shape)
    write_corpus(work / "dev.spacy", n_docs=case.n_labels, seed=1, **shape)
    lines = work / "fasttext.txt"
    with lines.open("w", encoding="utf8") as file:
        for record in srsly.read_jsonl(train):
            file.write(f"__label__{record['label']} {fasttext_line(record['text'])}\n")
    stock = init_config(lang="en", pipeline=["textcat"], optimize="efficiency")
    preset = build_config("linear", max_memory="512MiB")
    v2 = preset.copy()
    batcher = {"@batchers": "spacy-membound.batch_by_tokens.v1", "size": BATCH_TOKENS}
    v2["training"]["batcher"] = batcher
    v1 = v2.copy()
    v1["components"]["textcat"]["model"] = V1
    cold_cache(work / "cache")
    runs: dict[Any, Callable[[], float]] = {
        name: partial(time_spacy, config, train, work, epochs=case.epochs)
        for name, config in zip(OURS, (preset, v2, v1))
    }
    runs["stock"] = partial(time_spacy, stock, small, work, epochs=STOCK_EPOCHS)
    for dim in FASTTEXT_DIMS:
        runs[dim] = partial(time_fasttext, lines, dim=dim, epochs=FASTTEXT_TIMES * case.epochs)
    return runs


def speeds(case: Case, seconds: dict[Any, float]) -> dict[str, Any]:
    n_tokens = case.epochs * case.n_docs * case.length
    return {
        **case._asdict(),
        **{name: n_tokens / seconds[name] for name in OURS},
        "stock": STOCK_EPOCHS * case.n_stock_docs * case.length / seconds["stock"],
        "fasttext": {dim: FASTTEXT_TIMES * n_tokens / seconds[dim] for dim in FASTTEXT_DIMS},
    }


def run_cases(cases: list[Case], rounds: int) -> list[dict[str, Any]]:
    runs = {case: prepare(case, work_dir(f"linear_speed/{i}")) for i, case in enumerate(cases)}
    best: dict[Case, dict[Any, float]] = {case: {} for case in cases}
    for _, case in product(range(rounds), cases):
        print(f"{case.n_docs:,} documents of {case.length:,} tokens ...", flush=True)
        for name, run in runs[case].items():
            best[case][name] = min(run(), best[case].get(name, math.inf))
    return [speeds(case, best[case]) for case in cases]


def show(results: list[dict[str, Any]]) -> None:
    names = [f"{result['n_docs']:,} of {result['length']:,} tokens" for result in results]
    peers = ["Stock bag of words", *(f"fastText, dim {dim}" for dim in FASTTEXT_DIMS)]
    rows = [
        [
            name,
            f"{result['linear']:,.0f}",
            *(
                f"{speed:,.0f} ({result['linear'] / speed:.2f}x)"
                for speed in (result["stock"], *result["fasttext"].values())
            ),
        ]
        for name, result in zip(names, results)
    ]
    print_table(["Tokens a second (ours over theirs)", "linear preset", *peers], rows)
    rows = [
        [
            name,
            model,
            f"{result[model]:,.0f}",
            f"{result[model] / results[0][model]:.2f}",
            f"{result[model] / result['fasttext'][FASTTEXT_DIMS[0]]:.2f}",
        ]
        for model in ("v2", "v1")
        for name, result in zip(names, results)
    ]
    ratios = ["Of its speed on the longest", "Of fastText's default"]
    print_table([f"{BATCH_TOKENS:,} tokens a batch", "Model", "Tokens a second", *ratios], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a smoke run; writes no result")
    args = parser.parse_args()
    results = run_cases(QUICK_CASES, 1) if args.quick else run_cases(CASES, ROUNDS)
    show(results)
    if not args.quick:
        save_result("linear_speed", {"batch_tokens": BATCH_TOKENS, "cases": results})


if __name__ == "__main__":
    main()
