"""Peak memory of five-fold cross-validation of the adapted reference model, under one budget.

The peak is summed over all processes, from an empty cache to the merged predictions.
"""

import argparse
import json
import re
import shutil

from spacy_membound.units import format_bytes, parse_bytes

from .commands import adapt_config, cold_cache, spacy_command
from .measure import measure, print_table, save_result, work_dir
from .synthetic import write_corpus

BUDGET = "700MiB"
FOLDS = 5
LENGTH = 2000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a smoke run; writes no result")
    args = parser.parse_args()
    n_docs, steps = (65, 2) if args.quick else (260, 40)
    work = work_dir("folds")
    data, output = work / f"{n_docs}x{LENGTH}.spacy", work / "output"
    if not data.exists():
        write_corpus(data, n_docs=n_docs, length=LENGTH)
    shutil.rmtree(output, ignore_errors=True)
    command = spacy_command(
        *("membound", "crossval", adapt_config(work), "--output", output, "--folds", FOLDS),
        *("--paths.train", data, "--nlp.after_creation.max_memory", BUDGET),
        *("--training.max_steps", steps, "--training.eval_frequency", steps),
    )
    run = measure(command, env=cold_cache(work / "cache")).check()
    folds = json.loads((output / "scores.json").read_text())["folds"]
    result = {
        "budget_bytes": parse_bytes(BUDGET),
        "peak_bytes": run.peak_bytes,
        "folds": len(folds),
        "at_once": int(re.findall(r"(\d+) at a time", run.output)[0]),
        "documents_tested": sum(fold["n_docs"] for fold in folds),
        "tokens_per_document": LENGTH,
        "steps_per_fold": steps,
    }
    figures = [f"{result[key]:,}" for key in ("folds", "at_once", "documents_tested")]
    print_table(
        ["Folds", "At once", "Documents tested", "Budget", "Peak of all processes"],
        [[*figures, format_bytes(result["budget_bytes"]), format_bytes(run.peak_bytes)]],
    )
    if not args.quick:
        save_result("folds", result)


if __name__ == "__main__":
    main()
