"""Two single-threaded workers against one, and a projection to more.

The reference model trains on batches of 32 documents of 2,000 tokens. Start-up isn't timed.
The projection is arithmetic on what is measured here. It assumes a core for each worker and a
10 Gbit/s link to the driver.
"""

import argparse
import math
import os
import statistics
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from spacy.util import load_config
from thinc.api import Config

from spacy_membound.distributed.resources import Request
from spacy_membound.distributed.shares import trained_models
from spacy_membound.distributed.train import on_workers
from spacy_membound.optim.adam import live_length
from spacy_membound.training.session import create_nlp, local_trainer, start_session
from spacy_membound.units import format_bytes

from .commands import adapt_config, cold_cache
from .measure import print_table, save_result, work_dir
from .synthetic import write_corpus

BATCH = 32
LENGTH = 2000
LINK_BYTES_PER_SECOND = 10e9 / 8
PROJECTED = (8, 64)
WARM_UP = 2


@contextmanager
def training(config: Config, workers: int) -> Iterator[tuple[Any, Any]]:
    """A session and its trainer. With 0 workers there is no Ray."""
    factory = on_workers(config, Request(workers)) if workers else local_trainer
    session = start_session(create_nlp(config), config)
    with factory(session) as trainer:
        yield session, trainer


def time_steps(config: Config, workers: int, steps: int) -> dict[str, float]:
    """The median step, and the trainer's own accounts as means for a step."""
    with training(config, workers) as (session, trainer):
        batches, totals, seconds = session.batches(), getattr(trainer, "totals", {}), []
        for step in range(WARM_UP + steps):
            if step == WARM_UP:
                totals.clear()
            batch = next(batches)
            started = time.perf_counter()
            trainer.update(batch, session.training["dropout"], {})
            seconds.append(time.perf_counter() - started)
        weight_bytes = sum(
            node.get_param(name)[: live_length(node, name)].nbytes
            for model in trained_models(session)
            for node in model.walk()
            for name in filter(node.has_param, node.param_names)
        )
    means = {name: total / steps for name, total in totals.items() if name != "steps"}
    median = statistics.median(seconds[WARM_UP:])
    return {"workers": workers, "step_seconds": median, "weight_bytes": weight_bytes, **means}


def project(two: dict[str, float], workers: int, batch: int) -> dict[str, Any]:
    """A step's parts, one after the other. Each worker's gradient is taken to be as large as
    with two workers, and their sum to grow with the batch until it covers the weights."""
    busy = min(workers, batch)
    measured = two["compute_seconds"] / 2 + two["sum_seconds"] + two["optimizer_seconds"]
    summed = min(two["bytes_out"] * batch / BATCH, max(two["weight_bytes"], two["bytes_out"]))
    traffic = busy * two["bytes_in"] / 2 + workers * summed
    parts = {
        "computing": two["compute_seconds"] / BATCH * math.ceil(batch / workers),
        "the driver's link": traffic / LINK_BYTES_PER_SECOND,
        "the driver's sum": two["sum_seconds"] / 2 * busy,
        "the optimizer": two["optimizer_seconds"],
        "calls and waiting": max(two["step_seconds"] - measured, 0),
    }
    seconds = sum(parts.values())
    alone = two["compute_seconds"] / BATCH * batch + two["optimizer_seconds"]
    return {
        "workers": workers,
        "batch": batch,
        "parts": parts,
        "step_seconds": seconds,
        "speed_up": alone / seconds,
        "bottleneck": max(list(parts)[1:], key=parts.__getitem__),
    }


def milliseconds(seconds: float | None) -> str:
    return "" if seconds is None else f"{1000 * seconds:,.0f} ms"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a smoke run; writes no result")
    args = parser.parse_args()
    steps, length = (1, LENGTH // 4) if args.quick else (10, LENGTH)
    work = work_dir("workers")
    os.environ.update(cold_cache(work / "cache"))
    overrides: dict[str, Any] = {
        "nlp.after_creation.threads": 1,
        "training.batcher.size": BATCH,
        "training.max_epochs": 0,
    }
    for seed, (role, n_docs) in enumerate([("train", 4 * BATCH), ("dev", 13)]):
        path = write_corpus(work / f"{role}.spacy", n_docs=n_docs, length=length, seed=seed)
        overrides[f"paths.{role}"] = str(path)
    config = load_config(adapt_config(work), overrides=overrides)
    runs = [time_steps(config, workers, steps) for workers in (0, 1, 2)]
    _, one, two = runs
    print_table(
        ["Workers", "Step", "Against one worker", "Computing, all workers", "Sum", "Optimizer"]
        + ["From workers", "To each worker"],
        [
            [
                run["workers"] or "none, no Ray",
                milliseconds(run["step_seconds"]),
                f"{one['step_seconds'] / run['step_seconds']:.2f}x",
                *(milliseconds(run.get(f"{x}_seconds")) for x in ("compute", "sum", "optimizer")),
                *(format_bytes(run[x]) if x in run else "" for x in ("bytes_in", "bytes_out")),
            ]
            for run in runs
        ],
    )
    projection = [project(two, workers, BATCH) for workers in PROJECTED]
    projection.append(project(two, PROJECTED[-1], 16 * PROJECTED[-1]))
    print("Projected, not measured:\n")
    print_table(
        ["Workers", "Batch", "Step", "Against one worker"]
        + [name.capitalize() for name in projection[0]["parts"]]
        + ["First bottleneck"],
        [
            [
                *(p["workers"], p["batch"], milliseconds(p["step_seconds"])),
                f"{p['speed_up']:.1f}x",
                *map(milliseconds, p["parts"].values()),
                p["bottleneck"],
            ]
            for p in projection
        ],
    )
    if not args.quick:
        speed_up = one["step_seconds"] / two["step_seconds"]
        save_result("workers", {"runs": runs, "speed_up": speed_up, "projection": projection})


if __name__ == "__main__":
    main()
