"""Tokens a second through `python -m spacy train` with the reference config, stock and ours.

Start-up and the first step are left out. Training covers whole steps, with the optimizer.
Evaluation covers all that the loop waits for: reading the dev set, predicting and scoring.
Run it on an otherwise idle machine.
"""

import argparse
import json
import re
import shutil
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import mean
from typing import Any, NamedTuple

from spacy.util import load_config

from spacy_membound.units import format_bytes

from .commands import STOCK_CONFIG, adapt_config, cold_cache, edit_config, spacy_command
from .measure import ROOT, measure, print_table, save_result, work_dir
from .products import products_per_second
from .synthetic import write_corpus

SYSTEMS = {
    "stock": "Stock spaCy",
    "numpy_blas": "Stock, NumPy's BLAS",
    "one_thread": "Ours, one thread",
    "ours": "spacy-membound",
}
CHANGES = {
    "numpy_blas": {"nlp.before_creation": {"@callbacks": "benchmarks.use_numpy_blas.v1"}},
    "one_thread": {"nlp.after_creation.threads": 1},
}
TASKS = ("training", "evaluation")


class Case(NamedTuple):
    length: int
    batch_size: int
    n_train: int  # a multiple of the batch size, so that every step has the same tokens
    n_dev: int
    steps: int  # in a round, which ends with an evaluation
    times_evaluation: bool = False

    def write(self, work: Path) -> dict[str, Any]:
        """Write its corpora, and give the settings that train on them."""
        train, dev = (work / f"{task}-{self.length}-{self.batch_size}.spacy" for task in TASKS)
        write_corpus(train, n_docs=self.n_train, length=self.length)
        write_corpus(dev, n_docs=self.n_dev, length=self.length, seed=1)
        batcher = {"@batchers": "spacy.batch_by_sequence.v1", "size": self.batch_size}
        return {"paths.train": train, "paths.dev": dev, "training.batcher": batcher}


# These two have about the same tokens in a batch.
LONG = Case(2000, 1, 96, 64, 40, times_evaluation=True)
SHORT = Case(30, 64, 1024, 1500, 20, times_evaluation=True)
CASES = [LONG, Case(2000, 8, 96, 1, 6), Case(30, 1, 1024, 13, 200), SHORT]
QUICK_CASES = [Case(2000, 1, 13, 4, 3, times_evaluation=True)]
# Rounds repeat where one would be too short to time.
FAST_ROUNDS = 4
# How often all the runs are made, on a CPU.
TURNS = 3
GIL_SAMPLES_PER_SECOND = 200


def run_case(
    case: Case,
    base: Path,
    changes: Mapping[str, Any],
    work: Path,
    *,
    rounds: int,
    gpu_id: int = -1,
    wrapper: Sequence[object] = (),
    python: str = sys.executable,
) -> dict[str, Any]:
    """Time `spacy train` on the config `base` with `changes`. The cache in `work` is kept."""
    log = work / "steps.json"
    logger = load_config(base)["training"]["logger"]
    timed = {
        "training.max_epochs": 0,
        "training.max_steps": case.steps * rounds,
        "training.eval_frequency": case.steps,
        "training.logger": {
            "@loggers": "benchmarks.TimingLogger.v1",
            "path": str(log),
            "logger": logger,
        },
    }
    config = edit_config(base, work / "timed.cfg", {**changes, **timed})
    code = ROOT / "benchmarks" / "timing.py"
    args = ("train", config, "--code", code, "--gpu-id", gpu_id)
    command = [*wrapper, *spacy_command(*args, python=python)]
    log.unlink(missing_ok=True)
    env = {"SPACY_MEMBOUND_CACHE": str(work / "cache")}
    result = measure(command, env=env, interval=0.5).check()
    timing = json.loads(log.read_text())
    update, evaluation = split_times(timing["steps"])
    return {
        "training": case.batch_size * case.length / update,
        "evaluation": case.n_dev * case.length / evaluation if case.times_evaluation else None,
        "training_seconds": update * len(timing["steps"]),
        "peak_bytes": result.peak_bytes,
        "gpu_bytes": timing["gpu_bytes"],
    }


def average(runs: list[dict[str, Any]]) -> dict[str, Any]:
    """The mean speeds of repeated runs, and their highest peak."""
    speeds = {task: runs[0][task] and mean(run[task] for run in runs) for task in TASKS}
    return runs[0] | speeds | {"peak_bytes": max(run["peak_bytes"] for run in runs)}


def gil_share(case: Case, base: Path, changes: Mapping[str, Any], work: Path) -> float:
    """The share of a step on one thread during which it holds the GIL, as py-spy samples it."""
    spy = shutil.which("py-spy", path=Path(sys.executable).parent) or "py-spy"
    stacks = work / "gil.txt"
    options = ["--gil", "--format", "raw", "--rate", GIL_SAMPLES_PER_SECOND, "--output", stacks]
    changes = {**changes, **CHANGES["one_thread"]}
    # A pause for each sample would count as time in the step.
    wrapper = [spy, "record", "--nonblocking", *options, "--"]
    run = run_case(case, base, changes, work, rounds=FAST_ROUNDS, wrapper=wrapper)
    samples = sum(
        int(line.rpartition(" ")[2])
        for line in stacks.read_text().splitlines()
        if re.search(r"train_while_improving .*[;.](finish_)?update \(", line)
    )
    return samples / (GIL_SAMPLES_PER_SECOND * run["training_seconds"])


def split_times(steps: list[dict[str, Any]]) -> tuple[float, float]:
    """The mean seconds of an update and of an evaluation, from the times when steps ended."""
    seconds: dict[bool, list[float]] = {False: [], True: []}
    for before, step in zip(steps, steps[1:]):
        seconds[step["evaluated"]].append(step["time"] - before["time"])
    update = mean(seconds[False])
    return update, mean(seconds[True]) - update


def print_results(results: list[dict[str, Any]]) -> None:
    systems = [system for system in SYSTEMS if system in results[0]["systems"]]
    names = [SYSTEMS[system] for system in systems]
    speeds, peaks = [], []
    for result in results:
        runs = result["systems"]
        documents = f"{result['length']:,}-token documents"
        batches = f"{documents}, batch size {result['batch_size']}"
        for task, title in zip(TASKS, [batches, documents]):
            if ours := runs["ours"][task]:
                rates = [f"{runs[s][task]:,.0f}" if s in runs else "" for s in systems]
                gain = f"{ours / runs['stock'][task]:.1f}x"
                speeds.append([f"{task.title()}, {title}", *rates, gain])
        peaks.append([batches, *(describe_memory(runs[s]) if s in runs else "" for s in systems)])
    print_table(["Tokens a second", *names, "Against stock"], speeds)
    print_table(["Peak memory", *names], peaks)


def describe_memory(run: dict[str, Any]) -> str:
    host = format_bytes(run["peak_bytes"])
    if run["gpu_bytes"] is None:
        return host
    return f"{host} host, {format_bytes(run['gpu_bytes'])} GPU"


def list_runs(cases: list[Case], on_gpu: bool) -> list[tuple[Case, str]]:
    """A machine's speed drifts, so runs that are compared are neighbours, and ours repeat."""
    peers = ["stock"] if on_gpu else ["numpy_blas", "stock"]
    paired = [case for case in cases if case.times_evaluation]
    runs = [(case, "ours") for case in paired]
    runs += [(case, system) for case in paired for system in peers]
    runs += [(case, "ours") for case in paired]
    runs += [(case, "one_thread") for case in paired if not on_gpu]
    return runs + [(c, system) for c in cases if c not in paired for system in [*peers, "ours"]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a smoke run; writes no result")
    parser.add_argument("--gpu-id", type=int, default=-1, help="run on this GPU")
    args = parser.parse_args()
    work, on_gpu = work_dir("speed"), args.gpu_id >= 0
    cold_cache(work / "cache")
    ours, cases = adapt_config(work), QUICK_CASES if args.quick else CASES
    data = {case: case.write(work) for case in cases}
    runs: dict[Case, dict[str, list]] = {case: {} for case in cases}
    for case, system in list_runs(cases, on_gpu) * (1 if args.quick or on_gpu else TURNS):
        print(f"{case.length:,} tokens, batch size {case.batch_size}: {system} ...", flush=True)
        is_ours = system in ("ours", "one_thread")
        base, rounds = ours if is_ours else STOCK_CONFIG, FAST_ROUNDS if is_ours or on_gpu else 1
        changes = data[case] | CHANGES.get(system, {})
        run = run_case(case, base, changes, work, rounds=rounds, gpu_id=args.gpu_id)
        runs[case].setdefault(system, []).append(run)
    means = {case: {name: average(own) for name, own in runs[case].items()} for case in cases}
    results = [{**case._asdict(), "systems": means[case]} for case in cases]
    limits = {t: products_per_second(training=t == "training", gpu_id=args.gpu_id) for t in TASKS}
    gil = None if on_gpu else gil_share(cases[0], ours, data[cases[0]], work)

    print()
    print_results(results)
    long, short = (means[case]["ours"] for case in (cases[0], cases[-1]))
    shares = {task: short[task] / long[task] for task in TASKS}
    rows = [
        [task, f"{limits[task]:,.0f}", f"{long[task] / limits[task]:.0%}", f"{shares[task]:.2f}"]
        for task in TASKS
    ]
    print_table(["", "The products alone", "Long texts' share", "Short against long"], rows)
    if gil is not None:
        print(f"A step on one thread holds the GIL for {gil:.0%} of its time.")
    if not args.quick:
        result = {"cases": results, "limits": limits, "short_share": shares, "gil_share": gil}
        save_result("gpu" if on_gpu else "speed", result)


if __name__ == "__main__":
    main()
