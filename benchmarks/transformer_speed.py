"""Tokens a second in fine-tuning a transformer, stock and ours, with and without room to keep.

Each system runs in a process of its own, on the same batches from the config's batcher. A step is
`nlp.update` and the optimizer; a short first one is left out. This needs the extras `transformers`
and `benchmarks`. Run it on an otherwise idle machine.
"""

import argparse
import json
import random
import sys
import time
from collections import Counter
from pathlib import Path
from typing import Any

import spacy
import torch
from spacy.training import Corpus
from spacy.util import load_config, load_model_from_config, registry

from .commands import edit_config
from .measure import ROOT, measure, print_table, save_result, work_dir
from .transformer_data import MINILM, STOCK_CONFIG, build_bert, write_docs

# The shortest and the longest document of each corpus.
CORPORA = {"2,000 tokens": (2000, 2000), "50 to 600 tokens": (50, 600), "10 to 50 tokens": (10, 50)}
CPU_BUDGETS = {"stock": None, "roomy": {"max_memory": "4GiB"}, "tight": {"max_memory": "1280MiB"}}
GPU_BUDGETS = {"stock": None, "roomy": {"max_gpu_memory": "12GiB"}}
GPU_BUDGETS["tight"] = {"max_gpu_memory": "3GiB"}
OPERATIONS = {
    "matrix products": ("mm", "addmm", "addmm_", "bmm"),
    "random numbers": ("bernoulli_",),
}


def draw_lengths(shortest: int, longest: int, n_tokens: int) -> list[int]:
    rng = random.Random(0)
    return [rng.randint(shortest, longest) for _ in range(2 * n_tokens // (shortest + longest))]


def time_training(config: Path, data: Path, *, profile: bool) -> dict[str, Any]:
    nlp = load_model_from_config(load_config(config), auto_fill=True)
    examples = list(Corpus(data)(nlp))
    blocks = {name: nlp.config.interpolate()["training"][name] for name in ("batcher", "optimizer")}
    batcher, optimizer = registry.resolve(blocks).values()
    nlp.initialize(lambda: examples, sgd=optimizer)
    seen: Counter[str] = Counter()

    def count(module: Any, args: Any, inputs: dict[str, Any]) -> None:
        seen.update(cells=inputs["input_ids"].numel(), pieces=inputs["attention_mask"].sum())

    def step(batch: list[Any]) -> None:
        nlp.update(batch, drop=0.1, sgd=False)
        start = time.perf_counter()
        for _, pipe in nlp.pipeline:
            pipe.finish_update(optimizer)
        optimizer.step_schedules()
        seen.update(optimizer=time.perf_counter() - start)

    step(examples[:1])
    seen.clear()
    module = nlp.get_pipe("transformer").model.transformer
    module.register_forward_pre_hook(count, with_kwargs=True)
    batches = list(batcher(examples))
    start = time.perf_counter()
    for batch in batches:
        step(batch)
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    seconds = time.perf_counter() - start
    result = {
        "tokens_per_second": sum(map(len, examples)) / seconds,
        "wordpieces": int(seen["pieces"]),
        "padding": 1 - int(seen["pieces"]) / seen["cells"],
        "optimizer": seen["optimizer"] / seconds,
        "gpu_bytes": torch.cuda.max_memory_reserved() if torch.cuda.is_initialized() else None,
    }
    if profile:
        with torch.profiler.profile() as profiler:
            start = time.perf_counter()
            step(batches[0])
            seconds = time.perf_counter() - start
        spent = {event.key: event.self_cpu_time_total / 1e6 for event in profiler.key_averages()}
        for name, operations in OPERATIONS.items():
            result[name] = sum(spent.get(f"aten::{op}", 0) for op in operations) / seconds
    return result


def run_system(config: Path, data: Path, gpu_id: int, profile: bool) -> dict[str, Any]:
    command = [sys.executable, "-m", __spec__.name, "--gpu-id", gpu_id, "--time", config, data]
    run = measure([*command, *["--profile"] * profile], cwd=ROOT, interval=0.5).check()
    return {**json.loads(config.with_suffix(".json").read_text()), "peak_bytes": run.peak_bytes}


def print_results(results: dict[str, dict[str, Any]]) -> None:
    rows = []
    for corpus, runs in results.items():
        for system, run in runs.items():
            speed, stock = run["tokens_per_second"], runs["stock"]
            shares = [run["wordpieces"] / stock["wordpieces"] - 1, run["padding"], run["optimizer"]]
            rows.append(
                [corpus, system, f"{speed:,.0f}", f"{speed / stock['tokens_per_second']:.2f}x"]
                + [f"{share:.0%}" for share in shares]
                + [f"{run[name]:.0%}" if name in run else "" for name in OPERATIONS]
            )
    header = ["Documents", "System", "Tokens a second", "Against stock", "Recomputed", "Padding"]
    print_table([*header, "Optimizer", *map(str.capitalize, OPERATIONS)], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a smoke run; writes no result")
    parser.add_argument("--gpu-id", type=int, default=-1, help="train a random BERT-base on it")
    parser.add_argument("--time", nargs=2, type=Path, help=argparse.SUPPRESS)
    parser.add_argument("--profile", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    on_gpu = args.gpu_id >= 0
    if args.time:
        if on_gpu:
            spacy.require_gpu(args.gpu_id)
        result = time_training(*args.time, profile=args.profile)
        args.time[0].with_suffix(".json").write_text(json.dumps(result))
        return
    work = work_dir("transformer_speed")
    model = {
        "components.transformer.model.name": build_bert(work / "bert") if on_gpu else MINILM,
        "components.transformer.model.mixed_precision": on_gpu,
    }
    n_tokens = 500 if args.quick else 100_000 if on_gpu else 6000
    results: dict[str, dict[str, Any]] = {}
    for corpus, lengths in (
        {"50 to 200 tokens": (50, 200)}.items() if args.quick else CORPORA.items()
    ):
        data = write_docs(work / "train.spacy", draw_lengths(*lengths, n_tokens))
        is_first, runs = not results, results.setdefault(corpus, {})
        for system, budget in (GPU_BUDGETS if on_gpu else CPU_BUDGETS).items():
            # Only long documents have more activations than the tight budget holds.
            if system != "tight" or is_first:
                print(f"{corpus}, {system} ...", flush=True)
                callback = budget and {"@callbacks": "spacy-membound.bound_memory.v1", **budget}
                changes = {**model, "nlp.after_creation": callback}
                config = edit_config(STOCK_CONFIG, work / f"{system}.cfg", changes)
                runs[system] = run_system(config, data, args.gpu_id, is_first and not on_gpu)
    print()
    print_results(results)
    if not args.quick:
        save_result("transformer_gpu" if on_gpu else "transformer_speed", {"corpora": results})


if __name__ == "__main__":
    main()
