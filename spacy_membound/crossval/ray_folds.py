"""Folds on Ray, each in a worker process of its own."""

from collections import deque
from collections.abc import Generator, Sequence
from contextlib import redirect_stderr, redirect_stdout

from ..distributed.pool import Call, RayPool, RayWorker, WorkerLost
from ..distributed.resources import Request, WorkerResources, connect
from ..distributed.worker_env import input_paths
from ..errors import MemboundError
from ..messages import say
from ..pipeline.budget_block import budget_settings
from .fold import Fold
from .local_folds import in_fold


class _FoldRunner:
    def __init__(self, resources: WorkerResources) -> None:
        self._resources = resources

    def run(self, fold: Fold) -> None:
        with (
            fold.log.open("a", encoding="utf8", buffering=1) as log,
            redirect_stdout(log),
            redirect_stderr(log),
        ):
            fold.run(self._resources.max_memory, self._resources.threads)


def run_on_ray(folds: Sequence[Fold], request: Request) -> Generator[Fold, None, None]:
    """Yield each fold as it ends. A lost worker's fold goes on from its checkpoint."""
    config = folds[0].config
    shared = [*input_paths(config), *(fold.subset("test") for fold in folds)]
    with connect(request, **budget_settings(config), most=len(folds)) as resources:
        say(resources.describe())
        with RayPool(resources, _FoldRunner, resources, code=request.code, shared=shared) as pool:
            waiting = deque(folds)
            running: dict[Call, Fold] = {}

            def start(worker: RayWorker) -> None:
                fold = waiting.popleft()
                running[pool.ask(worker, "run", fold)] = fold

            for worker in pool.workers:
                start(worker)
            while running:
                call = pool.first_done(list(running))
                fold = running.pop(call)
                try:
                    pool.result(call)
                except WorkerLost:
                    waiting.appendleft(fold)
                    start(pool.replace(call.worker))
                    continue
                except MemboundError as error:
                    raise in_fold(fold, error) from None
                if waiting:
                    start(pool.restart(call.worker))
                else:
                    pool.ray.kill(call.worker.actor)
                yield fold
