"""Kill a run of the reference model at random moments, and time its checkpoints.

The killed run saves almost without pause, so that many kills fall inside a save. It must end
with the same files as a run that was left alone.
"""

import argparse
import json
import os
import random
import shutil
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import spacy

from spacy_membound.reporting.log import LOG_NAME, read_events
from spacy_membound.training.checkpoint.folder import STAMP, RunFolder
from spacy_membound.training.run import CHECKPOINT_SECONDS
from spacy_membound.units import format_bytes

from .commands import adapt_config, cold_cache, edit_config, spacy_command
from .measure import measure, print_table, save_result, work_dir
from .synthetic import write_corpus

# A share of the kills comes at a random moment of start-up, which includes the restore.
EARLY_SHARE = 0.2
LONGEST_LIFE = 1.2
# More than a life gets through, so that every kill meets an unfinished run.
STEPS_PER_KILL = 25


def make_config(work: Path, name: str, *, n_docs: int, length: int, **training: int) -> Path:
    changes = {
        "paths.train": write_corpus(work / f"{name}-train.spacy", n_docs=n_docs, length=length),
        "paths.dev": write_corpus(work / f"{name}-dev.spacy", n_docs=13, length=length, seed=1),
        "training.max_epochs": 0,
        **{f"training.{key}": value for key, value in training.items()},
    }
    return edit_config(adapt_config(work), work / f"{name}.cfg", changes)


def command(config: Path, output: Path, *options: object) -> list[object]:
    return spacy_command("membound", "train", config, "-o", output, "--resume", *options)


def events(output: Path, kind: str) -> list[dict[str, Any]]:
    log = output / LOG_NAME
    return [event for event in read_events(log) if event["event"] == kind] if log.exists() else []


@contextmanager
def running(argv: list[object], output: Path) -> Iterator[subprocess.Popen]:
    """Start a run, and SIGKILL it at the end of the block."""
    with output.with_suffix(".txt").open("w") as log:
        process = subprocess.Popen([str(arg) for arg in argv], stdout=log, stderr=log)
        try:
            yield process
        finally:
            process.kill()
            process.wait()


def wait_for_training(process: subprocess.Popen, output: Path) -> None:
    began = time.time()
    while not any(start["time"] >= began for start in events(output, "start")):
        if process.poll() is not None:
            raise SystemExit(output.with_suffix(".txt").read_text())
        time.sleep(0.02)


def saved_files(output: Path) -> dict[Path, bytes]:
    files = (path for path in output.glob("model-*/**/*") if path.is_file())
    return {path.relative_to(output): path.read_bytes() for path in files}


def run_kills(work: Path, n_kills: int) -> dict[str, Any]:
    steps = STEPS_PER_KILL * n_kills
    config = make_config(work, "kills", n_docs=65, length=500, eval_frequency=20, max_steps=steps)
    killed, whole = work / "killed", work / "whole"
    folder, rng = RunFolder(killed), random.Random(0)
    inside_saves, saved, start_up, loaded = 0, -1, 0.0, {}
    for _ in range(n_kills):
        began = time.monotonic()
        with running(command(config, killed, "--checkpoint-seconds", 0.3), killed) as process:
            if start_up and rng.random() < EARLY_SHARE:
                time.sleep(rng.uniform(0.5, 1) * start_up)
            else:
                wait_for_training(process, killed)
                start_up = time.monotonic() - began
                time.sleep(rng.uniform(0, LONGEST_LIFE))
        inside_saves += any(killed.rglob(".*.partial-*"))
        checkpoint = folder.newest()
        step = -1 if checkpoint is None else checkpoint.progress().step
        if step < saved:
            raise SystemExit(f"A kill lost the checkpoint of step {saved}.")
        saved = step
        for model in killed.glob("model-*"):
            stamp = json.loads((model / "meta.json").read_bytes())[STAMP]
            if loaded.get(model) != stamp:
                spacy.load(model)
                loaded[model] = stamp
    for output in (killed, whole):
        measure(command(config, output)).check()
    return {
        "kills": n_kills,
        "inside_saves": inside_saves,
        "last_killed_after": saved,
        "steps": steps,
        "identical": bool(saved_files(whole)) and saved_files(killed) == saved_files(whole),
    }


def run_overhead(work: Path, interval: float, n_docs: int) -> dict[str, Any]:
    """A run just over one interval long. It saves at its first step, once on time, and at its
    end, so a longer run spends a smaller share on saving."""
    config = make_config(work, "timed", n_docs=n_docs, length=2000, eval_frequency=20000)
    output = work / "timed"
    with running(command(config, output, "--checkpoint-seconds", interval), output) as process:
        wait_for_training(process, output)
        time.sleep(1.05 * interval)
        process.terminate()
        process.wait()
    (start,), (end,) = events(output, "start"), events(output, "end")
    per_save = end["save_seconds"] / end["saves"]
    return {
        "interval_seconds": interval,
        "saves": end["saves"],
        "seconds_per_save": per_save,
        "measured_share": end["save_seconds"] / (end["time"] - start["time"]),
        "checkpoint_bytes": max(path.stat().st_size for path in output.glob("checkpoints/*")),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a smoke run that saves no result")
    quick = parser.parse_args().quick
    shutil.rmtree(work_dir("resume"))
    work = work_dir("resume")
    os.environ.update(cold_cache(work / "cache"))
    kills = run_kills(work, 4 if quick else 50)
    cost = run_overhead(work, 5 if quick else CHECKPOINT_SECONDS, n_docs=26 if quick else 500)
    rows = [
        ("Kills", kills["kills"]),
        ("Of those, inside a save", kills["inside_saves"]),
        ("Steps", f"{kills['steps']:,}"),
        ("Models identical to an undisturbed run's", "yes" if kills["identical"] else "NO"),
        ("Checkpoint size", format_bytes(cost["checkpoint_bytes"])),
        ("One save, with its models", f"{cost['seconds_per_save']:.2f} s"),
        (f"Share of a run with {cost['saves']} saves", f"{cost['measured_share']:.2%}"),
    ]
    print_table(["Resuming the reference model", ""], rows)
    if not quick:
        save_result("resume", {"kills": kills, "overhead": cost})
    if not kills["identical"]:
        raise SystemExit(1)


if __name__ == "__main__":
    main()
