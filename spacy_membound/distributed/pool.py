"""Ray actors that each hold one object. No wait for them is endless."""

import os
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any, TypeVar

from ..errors import MemboundError
from ..messages import warn
from .cluster import WorkerError, import_ray
from .host import Host, versions
from .resources import WorkerResources
from .worker_env import WorkerEnv

T = TypeVar("T")
# A worker that answers no ping for this long is frozen, cut off, or was never given a place.
SILENCE_SECONDS = 180.0
# A worker is given up after it is lost this many times with no result in between.
MAX_LOSSES = 3
_POLL_SECONDS = 1.0
# One to work on and one waiting keep a worker busy.
_CALLS_PER_WORKER = 2


class WorkerLost(Exception):
    """The worker died before it answered. `RayPool.revive` replaces it."""


@dataclass(eq=False)
class RayWorker:
    """One actor. Its replacement is another RayWorker with the same `rank`."""

    rank: int
    actor: Any
    lost: str | None = None
    # The calls that `tell` has made and nothing has checked yet.
    told: deque[Future] = field(default_factory=deque)
    ping: Future | None = None
    pinged_at: float = 0.0


@dataclass(frozen=True, eq=False)
class Call:
    worker: RayWorker
    # Ray's own waiting would turn what a signal handler raises into a bare KeyboardInterrupt.
    future: Future


class RayPool:
    """Each worker holds `factory(*args)`, and runs its calls in the order they were made.

    A worker's MemboundError is raised here as it was there. Use the pool in a `with` block,
    inside `connect`. `shared` are the paths that workers must see; they must see the cache too.
    """

    def __init__(
        self,
        resources: WorkerResources,
        factory: Callable[..., Any],
        *args: Any,
        code: Path | None = None,
        shared: Sequence[Path] = (),
    ) -> None:
        self.ray = import_ray()
        self.resources = resources
        self.workers: list[RayWorker] = []
        self._recipe = (factory, *args)
        self._env = WorkerEnv.here(code)
        self._shared = [path.absolute() for path in shared]
        self._losses = [0] * resources.size
        remote = self.ray.remote(concurrency_groups={"ping": 1}, **resources.declared())
        self._actor_class = remote(Host)

    def __enter__(self) -> "RayPool":
        with ExitStack() as stack:
            # A folder of the same name on another disk won't have this file.
            marker = NamedTemporaryFile(prefix=".workers-", dir=self._env.cache)
            self._shared.append(Path(stack.enter_context(marker).name))
            stack.callback(self._kill_all)
            self.workers += map(self._start, range(self.resources.size))
            self.settle()
            self._close = stack.pop_all().close
        return self

    def __exit__(self, *_: object) -> None:
        self._close()

    def ask(self, worker: RayWorker, method: str, *args: Any) -> Call:
        """Start a call, for `result`."""
        return Call(worker, worker.actor.call.remote(method, *args).future())

    def tell(self, worker: RayWorker, method: str, *args: Any) -> None:
        """Start a call that has no result. If it fails, the worker's next `result` does."""
        worker.told.append(self.ask(worker, method, *args).future)

    def result(self, call: Call) -> Any:
        """Wait for the call's value. Raises WorkerLost if its worker is."""
        self._check_told(call.worker)
        value = self._get(call)
        self._losses[call.worker.rank] = 0
        return value

    def first_done(self, calls: Sequence[Call]) -> Call:
        """Wait until one of the calls has ended, or its worker is lost."""
        while True:
            for call in calls:
                if call.worker.lost or call.future.done():
                    return call
            if not wait([call.future for call in calls], _POLL_SECONDS, FIRST_COMPLETED).done:
                for call in calls:
                    self._check_pulse(call.worker)

    def settle(self, on_new: Callable[[list[RayWorker]], None] = lambda _: None) -> None:
        """Wait for all that was told, until every worker is alive and has done it."""
        while True:
            for worker in self.workers:
                with suppress(WorkerLost):
                    self._check_told(worker)
            if not (new := self.revive()):
                return
            on_new(new)

    def revive(self) -> list[RayWorker]:
        """Replace the workers that are known to be lost, and return the new ones."""
        return [self.replace(worker) for worker in self.workers if worker.lost]

    def replace(self, worker: RayWorker) -> RayWorker:
        """Restart a lost worker, unless that has been tried too often."""
        self._losses[worker.rank] += 1
        if self._losses[worker.rank] >= MAX_LOSSES:
            raise WorkerError(
                f"Worker {worker.rank + 1} was lost {MAX_LOSSES} times in a row: {worker.lost}",
                "Check that every node has spacy-membound and the memory to spare, "
                "or use fewer workers.",
            )
        warn(f"Replacing worker {worker.rank + 1}, which was lost: {worker.lost}")
        return self.restart(worker)

    def restart(self, worker: RayWorker) -> RayWorker:
        """Put a new process in the worker's place."""
        self.ray.kill(worker.actor)
        self.workers[worker.rank] = self._start(worker.rank)
        return self.workers[worker.rank]

    def map(
        self,
        method: str,
        items: Iterable[T],
        *,
        instead: Callable[[T], Any],
        pack: Callable[[T], tuple[Any, ...]] = lambda item: (item,),
    ) -> Iterator[tuple[T, Any]]:
        """Yield each item with the value of `method(*pack(item))`, in order, reading only a few
        items ahead. What a lost worker had is computed here, by `instead`."""
        waiting: deque[tuple[T, Call]] = deque()

        def finish() -> tuple[T, Any]:
            item, call = waiting.popleft()
            with suppress(WorkerLost):
                return item, self.result(call)
            return item, instead(item)

        for number, item in enumerate(items):
            alive = [worker for worker in self.workers if not worker.lost] or self.workers
            waiting.append((item, self.ask(alive[number % len(alive)], method, *pack(item))))
            if len(waiting) >= _CALLS_PER_WORKER * len(self.workers):
                yield finish()
        while waiting:
            yield finish()

    def _start(self, rank: int) -> RayWorker:
        worker = RayWorker(rank, self._actor_class.remote())
        # A private Ray's processes were given another home.
        names = ("HOME", "USERPROFILE") if self.resources.private else ()
        environment = {name: os.environ[name] for name in names if name in os.environ}
        prepared = worker.actor.prepare.remote(
            self._env, self._shared, versions(), environment, bool(self.resources.gpus)
        )
        worker.told += [prepared.future(), worker.actor.build.remote(*self._recipe).future()]
        return worker

    def _check_told(self, worker: RayWorker) -> None:
        while worker.told:
            self._get(Call(worker, worker.told.popleft()))

    def _get(self, call: Call) -> Any:
        errors, worker = self.ray.exceptions, call.worker
        self.first_done([call])
        if not worker.lost:
            try:
                return call.future.result()
            except errors.RayTaskError as error:
                if isinstance(error.cause, MemboundError):
                    raise error.cause from None
                raise WorkerError(f"Worker {worker.rank + 1} failed.", str(error)) from None
            except errors.RayError as error:
                worker.lost = _reason(error)
        raise WorkerLost(worker.lost)

    def _check_pulse(self, worker: RayWorker) -> None:
        if worker.ping is None or worker.ping.done():
            worker.ping = worker.actor.ping.options(concurrency_group="ping").remote().future()
            worker.pinged_at = time.monotonic()
        elif time.monotonic() - worker.pinged_at > SILENCE_SECONDS:
            worker.lost = f"it gave no sign of life for {SILENCE_SECONDS:.0f} seconds."

    def _kill_all(self) -> None:
        for worker in self.workers:
            self.ray.kill(worker.actor)


def _reason(error: Exception) -> str:
    """Ray's message runs to many lines. The cause is on the last."""
    line = str(error).strip().splitlines()[-1].strip()
    return line.split(". ")[0].rstrip(".") + "."
