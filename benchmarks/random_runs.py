"""The budget, the plan and the measured peak of seeded random training runs.

With a warm cache, `membound plan` comes first and gives the plan; it is held to the budget too.
With a cold one, the plan is the figure that training prints. A run that is refused is run again
in the budget that the refusal names. Exits with 1 if a process passes its budget, a named budget
doesn't work, or more than one plan in ten is off by more than 15%.

Seeds below 2,000 are for fitting the plan's constants, so record no result on them. Once a draw
has led to a change in the plan, record the next from a later `--first-seed`.
"""

import argparse
import json
import re
from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from spacy_membound.units import MiB

from .commands import adapt_config, cold_cache, edit_config, spacy_command
from .measure import measure, print_table, save_result, work_dir
from .random_cases import PRESETS, Case, config_changes, draw, write_data

FIRST_SEED, N_RUNS = 2000, 60
TOLERANCE = 0.15


def write_bases(work: Path) -> dict[str, Path]:
    """The presets and the adapted reference config, made as a user would make them."""
    bases = {name: work / f"{name}.cfg" for name in PRESETS}
    for name, path in bases.items():
        measure(spacy_command("membound", "init-config", path, "--preset", name, "-F")).check()
    return bases | {"reference": adapt_config(work)}


def attempt(case: Case, config: Path, budget_mib: int) -> dict[str, Any]:
    """Train once. `named_mib` is the budget that a refusal names."""
    folder = config.parent
    edit_config(config, config, {"nlp.after_creation.max_memory": f"{budget_mib}MiB"})
    env = cold_cache(folder / "cache")
    result: dict[str, Any] = {"budget_bytes": budget_mib * MiB}
    if case.cache == "warm":
        plan = measure(spacy_command("membound", "plan", config, "-o", folder / "plan"), env=env)
        result["plan_command_bytes"] = plan.peak_bytes
    command = ["membound", "train"] if case.command == "membound train" else ["train"]
    run = measure(spacy_command(*command, config, "-o", folder / f"out{budget_mib}"), env=env)
    result["peak_bytes"] = run.peak_bytes
    named = re.search(r'max_memory = "(\d+)MiB"', run.output)
    if run.returncode and named:
        return result | {"named_mib": int(named[1])}
    run.check()
    if case.cache == "warm":
        plan.check()
        return result | {"planned_bytes": json.loads((folder / "plan").read_text())["peak_bytes"]}
    [printed] = re.findall(r"Planned peak: ([\d,]+) MiB", run.output)
    return result | {"planned_bytes": int(printed.replace(",", "")) * MiB}


def run_case(case: Case, bases: dict[str, Path], work: Path) -> dict[str, Any]:
    with TemporaryDirectory(dir=work) as name:
        folder = Path(name)
        changes = config_changes(case) | write_data(case, folder)
        config = edit_config(bases.get(case.model, bases["reference"]), folder / "cfg", changes)
        attempts = [attempt(case, config, case.budget_mib)]
        if "named_mib" in attempts[0]:
            attempts.append(attempt(case, config, attempts[0]["named_mib"]))
    last = attempts[-1]
    return asdict(case) | {
        "attempts": attempts,
        "over_budget": any(
            max(a["peak_bytes"], a.get("plan_command_bytes", 0)) > a["budget_bytes"]
            for a in attempts
        ),
        "error": None if "named_mib" in last else last["planned_bytes"] / last["peak_bytes"] - 1,
    }


def summarize(runs: list[dict[str, Any]]) -> dict[str, Any]:
    errors = [run["error"] for run in runs if run["error"] is not None]
    return {
        "runs": len(runs),
        "over_budget": sum(run["over_budget"] for run in runs),
        "refused": sum(len(run["attempts"]) > 1 for run in runs),
        "refused_again": len(runs) - len(errors),
        "within_tolerance": sum(abs(error) <= TOLERANCE for error in errors),
        "lowest_error": min(errors, default=None),
        "highest_error": max(errors, default=None),
    }


def describe(run: dict[str, Any]) -> list[object]:
    keys = ("seed", "model", "format", "n_docs", "length", "n_labels", "batch_docs", "cache")
    last = run["attempts"][-1]
    return [
        *(run[key] for key in keys),
        " then ".join(str(a["budget_bytes"] // MiB) for a in run["attempts"]),
        last.get("planned_bytes", 0) // MiB,
        " then ".join(str(a["peak_bytes"] // MiB) for a in run["attempts"]),
        "refused" if run["error"] is None else f"{run['error']:+.0%}",
        "OVER" * run["over_budget"],
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first-seed", type=int, default=FIRST_SEED)
    parser.add_argument("--seeds", type=int, nargs="+", help="only these, and no result file")
    parser.add_argument("--quick", action="store_true", help="one run, and no result file")
    parser.add_argument("--resume", action="store_true", help="keep the runs that have finished")
    args = parser.parse_args()
    chosen = [0] if args.quick else args.seeds
    work = work_dir("random_runs")
    bases = write_bases(work)
    runs = []
    for seed in chosen or range(args.first_seed, args.first_seed + N_RUNS):
        kept = work / f"{seed}.json"
        if not (args.resume and kept.exists()):
            kept.write_text(json.dumps(run_case(draw(seed), bases, work)))
        runs.append(json.loads(kept.read_text()))
        print(*describe(runs[-1]), flush=True)
    header = ["Seed", "Model", "Format", "Documents", "Tokens", "Labels", "Batch", "Cache"]
    print_table([*header, "Budget", "Plan", "Peak", "Error", ""], map(describe, runs))
    summary = summarize(runs)
    print(json.dumps(summary, indent=2))
    if not chosen:
        save_result("random_runs", {"summary": summary, "runs": runs})
    close_enough = summary["within_tolerance"] >= 0.9 * len(runs)
    if summary["over_budget"] or summary["refused_again"] or not close_enough:
        raise SystemExit("The runs fall short: see the table.")


if __name__ == "__main__":
    main()
