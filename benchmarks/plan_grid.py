"""The planned peak beside the measured one, over a grid of budgets, corpora and models.

Each case runs `membound plan` and then plain `spacy train` on a synthetic corpus. The measured
peak is the resident memory summed over the process tree. Exits with 1 if a plan is off by more
than 15% or a peak passes its budget.
"""

import argparse
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import spacy

from .commands import adapt_config, edit_config, spacy_command
from .measure import measure, print_table, save_result, work_dir
from .synthetic import write_corpus

TOLERANCE = 0.15
MiB = 1 << 20
ENCODE = "components.tok2vec.model.encode"
BOW_V3 = {
    "components.textcat.model.linear_model": {
        "@architectures": "spacy.TextCatBOW.v3",
        "exclusive_classes": True,
        "ngram_size": 2,
        "no_output_layer": False,
        "length": 262_144,
    }
}
# The engine doesn't know this encoder, so it takes the general path.
MISH = {
    ENCODE: {
        "@architectures": "spacy.MishWindowEncoder.v2",
        "width": 96,
        "depth": 4,
        "window_size": 1,
    }
}
WIDE = {
    f"{ENCODE}.width": 256,
    f"{ENCODE}.depth": 8,
    "components.tok2vec.model.embed.width": 256,
    "components.textcat.model.tok2vec.width": 256,
}
AVERAGES = {"training.optimizer.use_averages": True}
BY_MEMORY = {"training.batcher": {"@batchers": "spacy-membound.batch_by_memory.v1"}}


def batch(size: int) -> dict[str, Any]:
    return {"training.batcher.size": size}


@dataclass(frozen=True)
class Case:
    """The reference config, or a preset, with `changes`. Dev has a quarter as many documents."""

    name: str
    budget: str
    n_docs: int
    length: int
    steps: int
    n_labels: int = 13
    changes: dict[str, Any] = field(default_factory=dict)
    preset: str | None = None
    vectors: bool = False


CASES = [
    Case("reference", "512MiB", 200, 2000, 100),
    Case("reference", "300MiB", 200, 2000, 100),
    Case("averages, batches of 16", "2GiB", 200, 2000, 12, changes=AVERAGES | batch(16)),
    Case("short documents, batches of 128", "300MiB", 100_000, 20, 60, changes=batch(128)),
    Case("long documents", "300MiB", 13, 100_000, 3),
    Case("long documents", "1GiB", 13, 100_000, 3),
    Case("depth 1", "300MiB", 200, 2000, 100, changes={f"{ENCODE}.depth": 1}),
    Case("depth 8, width 256", "512MiB", 200, 2000, 10, changes=WIDE),
    Case("vectors", "512MiB", 400, 2000, 200, vectors=True),
    Case("vectors, averages", "300MiB", 400, 2000, 200, changes=AVERAGES, vectors=True),
    Case("batch_by_memory", "400MiB", 200, 2000, 10, changes=BY_MEMORY),
    Case("many labels", "400MiB", 6000, 50, 20, n_labels=1200, changes=batch(64)),
    Case("TextCatBOW.v3", "1GiB", 2000, 200, 20, n_labels=100, changes=BOW_V3 | batch(32)),
    Case(
        "TextCatBOW.v3, averages",
        "2GiB",
        2000,
        200,
        10,
        n_labels=300,
        changes=BOW_V3 | AVERAGES | batch(4),
    ),
    Case("general path, batches of 32", "400MiB", 2000, 200, 8, changes=MISH | batch(32)),
    Case("general path", "1GiB", 13, 20_000, 3, changes=MISH),
    Case("linear preset", "300MiB", 2000, 200, 800, preset="linear"),
    Case("linear preset", "1GiB", 20_000, 50, 1000, n_labels=5000, preset="linear"),
    Case("cnn preset", "512MiB", 2000, 200, 500, preset="cnn"),
]


def corpus(work: Path, case: Case, role: str, vectors: str) -> Path:
    n_docs = case.n_docs if role == "train" else max(case.n_docs // 4, 2)
    path = work / f"{role}-{n_docs}x{case.length}-{case.n_labels}{'-real' * case.vectors}.jsonl"
    if not path.exists():
        words = []
        if case.vectors:
            vocab = spacy.load(vectors).vocab
            rows = vocab.vectors.key2row
            words = [vocab.strings[key] for key in sorted(rows, key=rows.get)]
        write_corpus(
            path,
            n_docs=n_docs,
            length=case.length,
            n_labels=case.n_labels,
            seed=int(role == "dev"),
            words=words,
        )
    return path


def write_config(work: Path, case: Case, reference: Path, vectors: str) -> Path:
    source = reference
    if case.preset:
        source = work / "preset.cfg"
        source.unlink(missing_ok=True)
        measure(spacy_command("membound", "init-config", source, "--preset", case.preset)).check()
    changes = {
        "nlp.after_creation.max_memory": case.budget,
        "paths.train": corpus(work, case, "train", vectors),
        "paths.dev": corpus(work, case, "dev", vectors),
        "training.max_steps": case.steps,
        "training.max_epochs": 0,
        "training.eval_frequency": case.steps // 2,
        **case.changes,
    }
    if case.vectors:
        changes["paths.vectors"] = vectors
        changes["components.tok2vec.model.embed.include_static_vectors"] = True
    return edit_config(source, work / "case.cfg", changes)


def run_case(work: Path, case: Case, reference: Path, vectors: str) -> dict[str, Any]:
    config = write_config(work, case, reference, vectors)
    env = {"SPACY_MEMBOUND_CACHE": str(work / "cache")}
    measure(spacy_command("membound", "plan", config, "-o", work / "plan.json"), env=env).check()
    plan = json.loads((work / "plan.json").read_text())
    run = measure(spacy_command("train", config, "-o", work / "model"), env=env).check()
    return {
        "case": case.name,
        "n_docs": case.n_docs,
        "length": case.length,
        "n_labels": case.n_labels,
        "budget_bytes": plan["max_memory"],
        "planned_bytes": plan["peak_bytes"],
        "peak_bytes": run.peak_bytes,
        "error": plan["peak_bytes"] / run.peak_bytes - 1,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--vectors", default="en_core_web_lg", help="a pipeline's name or path")
    parser.add_argument("--quick", action="store_true", help="one case, and no result file")
    args = parser.parse_args()
    work = work_dir("plan_grid")
    reference = adapt_config(work)
    cases = CASES[:1] if args.quick else CASES
    rows = [run_case(work, case, reference, args.vectors) for case in cases]
    sizes = ("budget_bytes", "planned_bytes", "peak_bytes")
    print_table(
        ["Case", "Documents", "Tokens each", "Labels", "Budget", "Plan", "Peak", "Error"],
        [
            [
                row["case"],
                *(f"{row[key]:,}" for key in ("n_docs", "length", "n_labels")),
                *(f"{row[key] / MiB:,.0f} MiB" for key in sizes),
                f"{row['error']:+.0%}",
            ]
            for row in rows
        ],
    )
    if not args.quick:
        save_result("plan_grid", {"vectors": Path(args.vectors).name, "cases": rows})
    if any(abs(r["error"]) > TOLERANCE or r["peak_bytes"] > r["budget_bytes"] for r in rows):
        raise SystemExit("A plan was off by more than 15%, or a peak passed its budget.")


if __name__ == "__main__":
    main()
