"""How many workers there are, where they run, and what each of them may use."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ..errors import BudgetError, ConfigError
from ..memory.budget import Budget
from ..messages import warn
from ..units import MiB, count, format_bytes, parse_bytes
from .cluster import WorkerError, check_reachable, import_ray, join_cluster, private_ray

# What "auto" sets aside for a private Ray's own processes. `plan --workers` measures them.
SERVICE_BYTES = 640 * MiB


@dataclass(frozen=True)
class Request:
    """The user's `--workers`, `--address` and `--code`. Making one checks that Ray is there."""

    workers: int | None = None
    address: str | None = None
    code: Path | None = None

    def __post_init__(self) -> None:
        if self.workers is not None and self.workers < 1:
            raise ConfigError(f"--workers is {self.workers}.", "Use 1 or more.")
        check_reachable(self.address)


@dataclass(frozen=True)
class WorkerResources:
    """`max_memory`, `threads` and `gpus` are each worker's."""

    size: int
    max_memory: int
    threads: int
    gpus: int
    private: bool

    def declared(self) -> dict[str, int]:
        """What one worker declares to Ray."""
        # A private Ray starts a process for each of its CPUs, so it is given one a worker.
        cpus = 1 if self.private else self.threads
        return {"num_cpus": cpus, "num_gpus": self.gpus, "memory": self.max_memory}

    def describe(self) -> str:
        device = "a GPU" if self.gpus else count(self.threads, "thread")
        place = "a private Ray" if self.private else "the Ray cluster"
        return (
            f"{count(self.size, 'worker')} on {place}, "
            f"each with {device} and {format_bytes(self.max_memory)}."
        )


@contextmanager
def connect(
    request: Request, *, max_memory: str | int = "auto", threads: int = 0, most: int = sys.maxsize
) -> Iterator[WorkerResources]:
    """Start or join Ray for the block, and turn the budget's settings into a worker's numbers.
    There is work for `most` workers."""
    machine = Budget.resolve(max_memory, threads=threads)
    given = None if str(max_memory).strip().lower() == "auto" else parse_bytes(max_memory)
    if request.address is not None:
        with join_cluster(request.address):
            yield _on_cluster(request.workers, given, threads or 1, most)
        return
    size = min(request.workers or 1, most)
    # This process holds the model too, so it takes a share.
    share = given or (machine.max_memory - SERVICE_BYTES) // (size + 1) // MiB * MiB
    if share <= 0:
        raise BudgetError(
            f"Ray alone would take the {format_bytes(machine.max_memory)} that there is to use.",
            "Leave out --workers.",
        )
    with private_ray(size, share):
        gpus = _gpus_each(size, _nodes())
        yield WorkerResources(
            size, share, threads or max(machine.threads // size, 1), gpus, private=True
        )


def _on_cluster(
    size: int | None, max_memory: int | None, threads: int, most: int
) -> WorkerResources:
    nodes = [node for node in _nodes() if node.get("CPU") and node.get("memory")]
    if not nodes:
        raise WorkerError("The Ray cluster has no node with a CPU to give.", "Start one.")
    size = min(size or _count_gpus(nodes) or len(nodes), most)
    if max_memory is None:
        per_cpu = min(node["memory"] / max(node["CPU"], threads) for node in nodes)
        max_memory = int(per_cpu * threads) // MiB * MiB
    resources = WorkerResources(size, max_memory, threads, _gpus_each(size, nodes), private=False)
    needs = {"CPU": threads, "memory": max_memory, "GPU": resources.gpus}
    room = sum(
        int(min(node.get(name, 0) // need for name, need in needs.items() if need))
        for node in nodes
    )
    if room < size:
        raise WorkerError(
            f"The Ray cluster has room for {count(room, 'worker')} with "
            f"{count(threads, 'CPU')} and {format_bytes(max_memory)} each, not {size}.",
            "Lower --workers, max_memory or threads, or add nodes.",
        )
    return resources


def _nodes() -> list[dict[str, Any]]:
    return [node["Resources"] for node in import_ray().nodes() if node["Alive"]]


def _count_gpus(nodes: list[dict[str, Any]]) -> int:
    return int(sum(node.get("GPU", 0) for node in nodes)) if find_spec("cupy") else 0


def _gpus_each(size: int, nodes: list[dict[str, Any]]) -> int:
    found = _count_gpus(nodes)
    if 0 < found < size:
        warn(
            f"Ray has {count(found, 'GPU')} for {size} workers, so they all use the CPU. "
            f"With --workers {found}, each has a GPU."
        )
    return int(found >= size)
