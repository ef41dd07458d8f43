"""Run the GPU tests, then time the reference model and a transformer beside stock spaCy.

It needs the extras `cuda12x`, `transformers` and `dev`, and downloads nothing: the transformer has
MiniLM's shape and random weights. To choose a card, set CUDA_VISIBLE_DEVICES.
"""

import argparse
import subprocess
import sys
from pathlib import Path
from typing import Any

from spacy.tokens import DocBin
from thinc.util import has_cupy_gpu

from .commands import adapt_config, cold_cache, edit_config
from .measure import ROOT, save_result, work_dir
from .speed import Case, print_results, run_case
from .synthetic import write_corpus

TRANSFORMER_CONFIG = ROOT / "configs" / "transformer-stock.cfg"
CASES = [Case(2000, 4, 96, 32, 12, True), Case(30, 64, 1024, 1500, 16, True)]
QUICK_CASES = [Case(200, 1, 13, 4, 3, True)]


def time_transformer(cases: list[Case], gpu_id: int) -> list[dict[str, Any]]:
    work = work_dir("gpu")
    cold_cache(work / "cache")
    name = {"components.transformer.model.name": write_model(work)}
    stock = edit_config(TRANSFORMER_CONFIG, work / "stock.cfg", name)
    ours = adapt_config(work, stock)
    systems = {
        "stock": (stock, {}),
        "ours": (ours, {"nlp.after_creation.max_memory": "auto"}),
    }
    results = []
    for case in cases:
        data = case.write(work)
        runs = {
            system: run_case(case, base, data | changes, work, rounds=2, gpu_id=gpu_id)
            for system, (base, changes) in systems.items()
        }
        results.append({**case._asdict(), "systems": runs})
    return results


def write_model(work: Path) -> Path:
    """Like a real model's, its vocabulary holds most of the text's words whole."""
    from .transformer_bert import write_bert

    sample = write_corpus(work / "words.spacy", n_docs=100, length=2000)
    words = sorted({word.lower() for word in DocBin().from_disk(sample).strings if word.isalpha()})
    return write_bert(work / "bert", 384, 6, 512, heads=12, inner=1536, words=words)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a smoke run; writes no result")
    args = parser.parse_args()
    # Without this check every test would be skipped, and that looks like a pass.
    if not has_cupy_gpu:
        sys.exit('CuPy finds no GPU. With one, run: pip install -e ".[cuda12x,transformers,dev]"')
    speed = ["benchmarks.speed", "--gpu-id", "0", *(["--quick"] if args.quick else [])]
    for command in (["pytest", "-m", "gpu"], speed):
        if status := subprocess.call([sys.executable, "-m", *command], cwd=ROOT):
            sys.exit(status)
    results = time_transformer(QUICK_CASES if args.quick else CASES, gpu_id=0)
    print_results(results)
    if not args.quick:
        save_result("gpu_transformer", {"cases": results})


if __name__ == "__main__":
    main()
