"""The worker's side of a pool: a process that holds one object and calls its methods."""

import os
import socket
from collections.abc import Callable, Mapping, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

from thinc.api import require_gpu

from .. import __version__
from .cluster import WorkerError
from .worker_env import WorkerEnv


def versions() -> dict[str, str]:
    return {"spacy-membound": __version__, **{name: version(name) for name in ("spacy", "thinc")}}


class Host:
    def prepare(
        self,
        worker_env: WorkerEnv,
        shared: Sequence[Path],
        expected: Mapping[str, str],
        environment: Mapping[str, str],
        gpu: bool,
    ) -> None:
        """Refuse to work without the driver's versions and a view of the `shared` paths."""
        node = f"The worker on {socket.gethostname()}"
        for name, found in versions().items():
            if found != expected[name]:
                raise WorkerError(
                    f"{node} has {name} {found}, and this machine has {expected[name]}.",
                    "Install the same versions on every node.",
                )
        for path in [worker_env.cwd, worker_env.code, *shared]:
            if path is not None and not os.path.exists(path):
                raise WorkerError(
                    f"{node} can't see {path}.",
                    "The working folder, the data, the models and the cache "
                    "($SPACY_MEMBOUND_CACHE) must be on a file system that every node mounts "
                    "at the same path.",
                )
        os.environ.update(environment)
        if gpu:
            # Ray shows a worker only its own GPU.
            require_gpu(0)
        worker_env.enter()

    def build(self, factory: Callable[..., Any], *args: Any) -> None:
        self._held = factory(*args)

    def call(self, method: str, *args: Any) -> Any:
        return getattr(self._held, method)(*args)

    def ping(self) -> None:
        """Answered from a thread of its own, so that a busy worker differs from a frozen one."""
