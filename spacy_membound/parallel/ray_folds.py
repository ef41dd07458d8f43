"""Folds on Ray, each in a worker process of its own."""

from collections import deque
from collections.abc import Generator, Sequence
from contextlib import redirect_stderr, redirect_stdout

from ..errors import MemboundError
from ..messages import say
from .crew import Crew, Request, hire
from .fold import Fold
from .local_folds import in_fold
from .pool import Call, Pool, Worker, WorkerLost
from .surroundings import budget_settings, input_paths


class _Runner:
    def __init__(self, crew: Crew) -> None:
        self._crew = crew

    def run(self, fold: Fold) -> None:
        with (
            fold.log.open("a", encoding="utf8", buffering=1) as log,
            redirect_stdout(log),
            redirect_stderr(log),
        ):
            fold.run(self._crew.max_memory, self._crew.threads)


def run_on_ray(folds: Sequence[Fold], request: Request) -> Generator[Fold, None, None]:
    """Yield each fold as it ends. A lost worker's fold goes on from its checkpoint."""
    config = folds[0].config
    shared = [*input_paths(config), *(fold.subset("test") for fold in folds)]
    with hire(request, **budget_settings(config), most=len(folds)) as crew:
        say(crew.describe())
        with Pool(crew, _Runner, crew, code=request.code, shared=shared) as pool:
            waiting = deque(folds)
            running: dict[Call, Fold] = {}

            def start(worker: Worker) -> None:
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
