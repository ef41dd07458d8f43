"""Test accuracy, time and peak memory of the presets and their peers, on two real tasks.

Time runs from raw text to the test score, with start-up, tokenising and any choice on dev.
The presets run as shipped. Stock's models stop after ten epochs or `--seconds` of training,
whichever is first. Run it on an otherwise idle machine.
"""

import argparse
import json
import os
import shutil
import sys
from pathlib import Path
from statistics import mean
from typing import Any

from spacy_membound.config.init_config import build_config
from spacy_membound.units import format_bytes

from .accuracy_data import TASKS, find_corpus, write_task
from .commands import cold_cache, edit_config, spacy_command
from .measure import ROOT, Measured, measure, print_table, save_result, work_dir

SYSTEMS = {
    "linear": "linear preset",
    "cnn": "cnn preset",
    "truncate": "linear, first 512 tokens",
    "window": "linear, windows of 512",
    "bow": "Stock bag of words",
    "ensemble": "Stock ensemble",
    "svm": "scikit-learn TF-IDF, LinearSVC",
    "sgd": "scikit-learn hashing, SGD",
    "fasttext": "fastText (floret)",
}
OURS = {
    "linear": {"preset": "linear"},
    "cnn": {"preset": "cnn"},
    "truncate": {"preset": "linear", "long_docs": "truncate", "max_tokens": 512},
    "window": {"preset": "linear", "long_docs": "window", "max_tokens": 512},
}


def run_ours(system: str, folder: Path, seed: int) -> list[Measured]:
    config, output = folder / "ours.cfg", folder / "ours"
    build_config(**OURS[system], max_memory="512MiB").to_disk(config, interpolate=False)
    changes: dict[str, Any] = {
        f"paths.{name}": folder / f"{name}.jsonl" for name in ("train", "dev")
    }
    changes["system.seed"] = seed
    edit_config(config, config, changes)
    shutil.rmtree(output, ignore_errors=True)
    env = cold_cache(folder / "cache")
    commands = [
        ["train", config, "-o", output],
        ["evaluate", output / "model-best", folder / "test.jsonl", "-o", folder / "scores.json"],
    ]
    return [measure(spacy_command("membound", *command), env=env).check() for command in commands]


def run_system(system: str, folder: Path, seed: int, seconds: float) -> dict[str, Any]:
    scores = folder / "scores.json"
    scores.unlink(missing_ok=True)
    if system in OURS:
        runs = run_ours(system, folder, seed)
    else:
        command = [sys.executable, "-m", "benchmarks.accuracy_peers", system, folder, seed, seconds]
        runs = [measure(command, cwd=ROOT).check()]
    return {
        "accuracy": json.loads(scores.read_text())["cats_accuracy"],
        "seconds": sum(run.seconds for run in runs),
        "peak_bytes": max(run.peak_bytes for run in runs),
    }


def print_results(rows: list[dict[str, Any]], tasks: list[str], systems: list[str]) -> None:
    for task in tasks:
        table = []
        for system in systems:
            runs = [row for row in rows if (row["task"], row["system"]) == (task, system)]
            scores = [run["accuracy"] for run in runs]
            table.append(
                [
                    SYSTEMS[system],
                    f"{mean(scores):.3f}",
                    f"{min(scores):.3f} to {max(scores):.3f}",
                    f"{mean(run['seconds'] for run in runs):.1f}",
                    format_bytes(max(run["peak_bytes"] for run in runs)),
                ]
            )
        print_table([task, "Accuracy", "Over the seeds", "Seconds", "Peak memory"], table)


def parse_args() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--nltk-data", type=Path, default=os.environ.get("NLTK_DATA"), help="or $NLTK_DATA")
    add("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    add("--systems", nargs="+", choices=list(SYSTEMS), default=list(SYSTEMS))
    add("--seeds", type=int, default=3, help="how many")
    add("--seconds", type=float, default=20, help="training time of stock's models")
    add("--resume", action="store_true", help="keep earlier runs that had the same allowance")
    add("--quick", action="store_true", help="a smoke run; writes no result")
    args = parser.parse_args()
    if args.quick:
        args.tasks, args.seeds, args.seconds = ["era"], 1, 1
    if "movie_reviews" in args.tasks:
        find_corpus("movie_reviews", args.nltk_data)
    return args


def main() -> None:
    args = parse_args()
    work = work_dir("accuracy-quick" if args.quick else "accuracy")
    journal = work / f"runs-{args.seconds:g}s.json"
    finished = json.loads(journal.read_text()) if args.resume and journal.exists() else {}
    rows = []
    for seed in range(args.seeds):
        for task in args.tasks:
            write_task(task, seed, work, nltk_data=args.nltk_data, quick=args.quick)
            for system in args.systems:
                key = f"{task}, seed {seed}, {system}"
                if key not in finished:
                    finished[key] = run_system(system, work, seed, args.seconds)
                    journal.write_text(json.dumps(finished))
                run = finished[key]
                print(f"{key}: {run['accuracy']:.3f} in {run['seconds']:.0f} s", flush=True)
                rows.append({"task": task, "seed": seed, "system": system, **run})
    print()
    print_results(rows, args.tasks, args.systems)
    if not args.quick:
        save_result("accuracy", {"allowance_seconds": args.seconds, "runs": rows})


if __name__ == "__main__":
    main()
