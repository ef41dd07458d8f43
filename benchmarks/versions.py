"""This version beside another: the maxout model's speed, and its peak on long documents.

The other version is installed in an environment of its own, with the same spaCy and NumPy. The
cases are those of speed.py and memory.py. The versions take turns, since a machine's speed drifts.
Run it on an otherwise idle machine.
"""

import argparse
import sys
from typing import Any

from spacy_membound.units import format_bytes

from . import memory, speed
from .commands import adapt_config, cold_cache
from .measure import measure, print_table, save_result, work_dir

LENGTHS = (10_000, 100_000, 1_000_000)
TURNS = ("other", "this", "this", "other") * 2


def compare_speeds(pythons: dict[str, str], cases: list[speed.Case]) -> list[dict[str, Any]]:
    folders = {name: work_dir(f"versions/{name}") for name in pythons}
    configs = {name: adapt_config(folders[name], python=pythons[name]) for name in pythons}
    for folder in folders.values():
        cold_cache(folder / "cache")
    results = []
    for case in cases:
        data = case.write(work_dir("versions"))
        runs: dict[str, list] = {name: [] for name in pythons}
        for name in TURNS:
            print(f"{case.length:,} tokens, batch size {case.batch_size}: {name} ...", flush=True)
            where = (configs[name], data, folders[name])
            runs[name].append(speed.run_case(case, *where, rounds=2, python=pythons[name]))
        results.append({**case._asdict(), **{name: speed.average(runs[name]) for name in runs}})
    return results


def compare_peaks(pythons: dict[str, str], lengths: tuple[int, ...]) -> list[dict[str, int]]:
    results = [{"tokens": length} for length in lengths]
    for name, python in pythons.items():
        config = adapt_config(work_dir(f"versions/{name}"), python=python)
        for result in results:
            case = memory.length_case(result["tokens"])
            paths = memory.write_data(case, work_dir("memory"))
            result[name] = memory.measure_peak(name, case, config, paths, python)
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python", help="the Python of the other version's environment")
    parser.add_argument("--quick", action="store_true", help="a smoke run; writes no result")
    args = parser.parse_args()
    pythons = {"other": args.python, "this": sys.executable}
    ask = "import spacy_membound; print(spacy_membound.__version__)"
    other = measure([args.python, "-I", "-c", ask]).check().output.strip()
    speeds = compare_speeds(pythons, speed.QUICK_CASES if args.quick else speed.CASES)
    peaks = compare_peaks(pythons, LENGTHS[:1] if args.quick else LENGTHS)
    print()
    rows = [
        [
            f"{task.title()}, {result['length']:,} tokens, batch size {result['batch_size']}",
            *(f"{result[name][task]:,.0f}" for name in pythons),
            f"{result['this'][task] / result['other'][task]:.2f}",
        ]
        for result in speeds
        for task in speed.TASKS
        if result["this"][task]
    ]
    print_table(["Tokens a second", other, "This version", "Ratio"], rows)
    rows = [[f"{p['tokens']:,}", *(format_bytes(p[name]) for name in pythons)] for p in peaks]
    print_table(["Peak, by tokens in a document", other, "This version"], rows)
    if not args.quick:
        save_result("versions", {"other_version": other, "speeds": speeds, "peaks": peaks})


if __name__ == "__main__":
    main()
