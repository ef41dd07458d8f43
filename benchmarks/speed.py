"""Tokens a second through `python -m spacy train` with the reference config, stock and ours.

Start-up and the first step are left out. Training covers whole steps, with the optimizer.
Evaluation covers all that the loop waits for: reading the dev set, predicting and scoring.
Run it on an otherwise idle machine.
"""

import argparse
import json
from pathlib import Path
from statistics import mean
from typing import Any, NamedTuple

from spacy.util import load_config

from spacy_membound.units import format_bytes

from .commands import STOCK_CONFIG, adapt_config, cold_cache, edit_config, spacy_command
from .measure import ROOT, measure, print_table, save_result, work_dir
from .products import products_per_second
from .synthetic import write_corpus

SYSTEMS = {"stock": "Stock spaCy", "numpy_blas": "Stock, NumPy's BLAS", "ours": "spacy-membound"}


class Case(NamedTuple):
    length: int
    batch_size: int
    n_train: int  # a multiple of the batch size, so that every step has the same tokens
    n_dev: int
    steps: int  # in a round, which ends with an evaluation
    times_evaluation: bool = False


CASES = [
    Case(2000, 1, 96, 64, 40, times_evaluation=True),
    Case(2000, 8, 96, 1, 6),
    Case(30, 1, 1024, 13, 200),
    Case(30, 64, 1024, 1500, 20, times_evaluation=True),
]
QUICK_CASES = [Case(2000, 1, 13, 4, 3, times_evaluation=True)]
# Rounds repeat where one would be too short to time.
FAST_ROUNDS = 4


def run_case(case: Case, system: str, base: Path, work: Path, gpu_id: int) -> dict[str, Any]:
    rounds = FAST_ROUNDS if system == "ours" or gpu_id >= 0 else 1
    log = work / "steps.json"
    changes = {
        "paths.train": work / "train.spacy",
        "paths.dev": work / "dev.spacy",
        "training.batcher.size": case.batch_size,
        "training.max_epochs": 0,
        "training.max_steps": case.steps * rounds,
        "training.eval_frequency": case.steps,
        "training.logger": {
            "@loggers": "benchmarks.TimingLogger.v1",
            "path": str(log),
            "logger": load_config(base)["training"]["logger"],
        },
    }
    if system == "numpy_blas":
        changes["nlp.before_creation"] = {"@callbacks": "benchmarks.use_numpy_blas.v1"}
    config = edit_config(base, work / f"{system}.cfg", changes)
    code = ROOT / "benchmarks" / "timing.py"
    command = spacy_command("train", config, "--code", code, "--gpu-id", gpu_id)
    result = measure(command, env=cold_cache(work / "cache"), interval=0.5).check()
    timing = json.loads(log.read_text())
    update, evaluation = split_times(timing["steps"])
    return {
        "training": case.batch_size * case.length / update,
        "evaluation": case.n_dev * case.length / evaluation if case.times_evaluation else None,
        "peak_bytes": result.peak_bytes,
        "gpu_bytes": timing["gpu_bytes"],
    }


def split_times(steps: list[dict[str, Any]]) -> tuple[float, float]:
    """The mean seconds of an update and of an evaluation, from the times when steps ended."""
    seconds: dict[bool, list[float]] = {False: [], True: []}
    for before, step in zip(steps, steps[1:]):
        seconds[step["evaluated"]].append(step["time"] - before["time"])
    update = mean(seconds[False])
    return update, mean(seconds[True]) - update


def print_results(results: list[dict[str, Any]], limits: dict[str, float]) -> None:
    systems = list(results[0]["systems"])
    names = [SYSTEMS[system] for system in systems]
    speeds, peaks = [], []
    for result in results:
        runs = result["systems"]
        documents = f"{result['length']:,}-token documents"
        batches = f"{documents}, batch size {result['batch_size']}"
        for task, title in [("training", batches), ("evaluation", documents)]:
            if ours := runs["ours"][task]:
                rates = [f"{runs[system][task]:,.0f}" for system in systems]
                gain, share = ours / runs["stock"][task], ours / limits[task]
                speeds.append([f"{task.title()}, {title}", *rates, f"{gain:.1f}x", f"{share:.0%}"])
        peaks.append([batches, *(describe_memory(runs[system]) for system in systems)])
    print_table(["Tokens a second", *names, "Against stock", "Share of the limit"], speeds)
    print_table(["Peak memory", *names], peaks)
    print(
        f"The limit, the encoder's matrix products alone: {limits['training']:,.0f} tokens "
        f"a second in training and {limits['evaluation']:,.0f} in evaluation."
    )


def describe_memory(run: dict[str, Any]) -> str:
    host = format_bytes(run["peak_bytes"])
    if run["gpu_bytes"] is None:
        return host
    return f"{host} host, {format_bytes(run['gpu_bytes'])} GPU"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a smoke run; writes no result")
    parser.add_argument("--gpu-id", type=int, default=-1, help="run on this GPU")
    args = parser.parse_args()
    work = work_dir("speed")
    configs = {"stock": STOCK_CONFIG, "numpy_blas": STOCK_CONFIG, "ours": adapt_config(work)}
    if args.gpu_id >= 0:
        del configs["numpy_blas"]
    results = []
    for case in QUICK_CASES if args.quick else CASES:
        print(f"{case.length:,}-token documents, batch size {case.batch_size} ...", flush=True)
        write_corpus(work / "train.spacy", n_docs=case.n_train, length=case.length)
        write_corpus(work / "dev.spacy", n_docs=case.n_dev, length=case.length, seed=1)
        runs = {
            name: run_case(case, name, base, work, args.gpu_id) for name, base in configs.items()
        }
        results.append({**case._asdict(), "systems": runs})
    limits = {
        task: products_per_second(training=task == "training", gpu_id=args.gpu_id)
        for task in ("training", "evaluation")
    }
    print()
    print_results(results, limits)
    if not args.quick:
        save_result("gpu" if args.gpu_id >= 0 else "speed", {"cases": results, "limits": limits})


if __name__ == "__main__":
    main()
