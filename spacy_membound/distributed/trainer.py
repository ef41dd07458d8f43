"""Synchronous data-parallel steps.

Every worker holds a replica, and the driver's own pipeline is one more. Only gradients travel:
the driver adds them up in the workers' order, and each replica takes the same step with the sum.
So checkpoints are the driver's alone, and a worker holds nothing that can be lost with it.
"""

import time
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from zipfile import ZipFile

from spacy.language import Language

from ..atomic import writing
from ..batching import cut
from ..compat.cache_folder import cache_root
from ..corpus.examples import ExampleBatch
from ..corpus.long_docs import Scores
from ..corpus.reader import Corpus
from ..corpus.view import View
from ..memory.monitor import Sample
from ..messages import warn
from ..optim.gradients import Gradients
from ..pipeline.evaluate import score
from ..pipeline.update import draw_seed
from ..training.batches import subdivide
from ..training.checkpoint.weights import checksum, write_state
from ..training.session import Session, Trainer
from ..units import format_bytes
from .packing import Arrays, add_packed, count_bytes, pack
from .pool import RayPool, RayWorker, WorkerLost
from .replica import ViewAddress
from .shares import Portion, compute_share, split_by_tokens, take_step, trained_models

# Enough that no worker waits long for the last of an evaluation.
_CHUNKS_PER_WORKER = 4


class ParallelTrainer(Trainer):
    """`pool` holds Replicas. `totals` counts steps, bytes and seconds, for benchmarks."""

    def __init__(self, session: Session, pool: RayPool) -> None:
        super().__init__(session)
        self.pool = pool
        self.totals: dict[str, float] = Counter()  # type: ignore[assignment]
        self._views: dict[str, View] = {}
        self._stale = list(pool.workers)
        self._step_info: dict[str, Any] | None = None
        if callback := session.training["before_update"]:
            session.training["before_update"] = partial(self._before_update, callback)
        self._catch_up()

    def update(self, batch: ExampleBatch, dropout: float, losses: dict[str, float]) -> None:
        arrays = self.gradient(batch, dropout, losses)
        optimizer = self.session.optimizer
        scheduled = {name: getattr(optimizer, name) for name in optimizer.schedules}
        self._tell_all("step", self.pool.ray.put(arrays), scheduled)
        started = time.perf_counter()
        take_step(self, arrays)
        self.totals["optimizer_seconds"] += time.perf_counter() - started
        self.totals["bytes_out"] += count_bytes(arrays)
        self.totals["steps"] += 1

    def gradient(self, batch: ExampleBatch, dropout: float, losses: dict[str, float]) -> Arrays:
        """The batch's gradient, packed."""
        pool, models = self.pool, trained_models(self.session)
        self._catch_up()
        view = self._open("train", batch.view)
        if self._step_info is not None:
            self._tell_all("before_update", self._step_info)
        shares = self._share_out(batch)
        calls = [pool.ask(w, "compute", share, dropout) for w, share in zip(pool.workers, shares)]
        total = Gradients()
        summing = 0.0
        for share, call in zip(shares, calls):
            try:
                arrays, own, seconds, excesses = pool.result(call)
                self._pass_on(call.worker, excesses)
            except WorkerLost:
                (arrays, own), seconds = compute_share(self.session, view, share, dropout), 0.0
            for name, loss in own.items():
                losses[name] = losses.get(name, 0.0) + loss
            started = time.perf_counter()
            add_packed(total, models, arrays)
            summing += time.perf_counter() - started
            self.totals["compute_seconds"] += seconds
            self.totals["bytes_in"] += count_bytes(arrays)
        started = time.perf_counter()
        arrays = pack(total, models)
        self.totals["sum_seconds"] += summing + time.perf_counter() - started
        return arrays

    def evaluate(self, **options: Any) -> tuple[float, dict[str, Any]]:
        if not isinstance(self.session.dev_corpus, Corpus):
            return super().evaluate(**options)
        self._find_stale()
        result = super().evaluate(score_chunks=self._score_chunks, **options)
        self._tell_all("release")
        return result

    def _share_out(self, batch: ExampleBatch) -> list[list[Portion]]:
        """Seeds and keys are those of a single process, so the dropout is too."""
        parts = subdivide(batch, self.session.training["accumulate_gradient"])
        n_workers = len(self.pool.workers)
        lengths = [length for part in parts for length in part.documents.lengths.tolist()]
        ranks = iter(split_by_tokens(lengths, n_workers))
        shares: list[list[Portion]] = [[] for _ in range(n_workers)]
        for part in parts:
            seed = draw_seed()
            portions = [Portion(seed, len(part)) for _ in shares]
            for key, index in enumerate(part.indices.tolist()):
                portion = portions[next(ranks)]
                portion.indices.append(index)
                portion.keys.append(key)
            for share, portion in zip(shares, portions):
                if portion.keys:
                    share.append(portion)
        return shares

    def _score_chunks(
        self, chunks: Iterable[ExampleBatch]
    ) -> Iterator[tuple[ExampleBatch, dict[str, Scores]]]:
        def smaller() -> Iterator[ExampleBatch]:
            size, n_parts = 0, _CHUNKS_PER_WORKER * self.pool.resources.size
            for chunk in chunks:
                view = self._open("dev", chunk.view)
                size = size or view.stats().n_tokens // n_parts + 1
                yield from map(chunk.__getitem__, cut(chunk.documents.lengths, size))

        return self.pool.map(
            "score",
            smaller(),
            instead=partial(score, self.session.nlp.membound),
            pack=lambda chunk: (chunk.indices.tolist(),),
        )

    def _before_update(self, callback: Any, nlp: Language, info: dict[str, Any]) -> None:
        # A worker that takes on the driver's state afterwards would get the call's effect twice.
        self._catch_up()
        self._step_info = dict(info)
        callback(nlp, info)

    def _pass_on(self, worker: RayWorker, excesses: list[Sample]) -> None:
        """Nobody sees a worker's own warnings, and it may be on another machine."""
        for excess in excesses:
            warn(
                f"Worker {worker.rank + 1} reached {format_bytes(excess.host)}, which is over its "
                f"max_memory ({format_bytes(self.pool.resources.max_memory)})."
            )
            self.session.nlp.membound.budget.guard.notice(excess)

    def _open(self, role: str, view: View | None) -> View:
        assert view is not None
        if self._views.get(role) is not view:
            self._tell_all("open", role, self.pool.ray.put(ViewAddress.of(view)))
            self._views[role] = view
        return view

    def _find_stale(self) -> None:
        """Unlike processors round differently, so replicas may drift apart. A drift is too small
        to matter to one evaluation, and ends before the next step."""
        calls = [self.pool.ask(worker, "checksum") for worker in self.pool.workers]
        expected = checksum(self.session.nlp)
        for call in calls:
            with suppress(WorkerLost):
                if self.pool.result(call) != expected:
                    self._stale.append(call.worker)
                    self.totals["drifts"] += 1

    def _catch_up(self) -> None:
        """Replace lost workers, and give them and the stale ones the driver's state. Never during
        an evaluation, when the driver's pipeline holds the averages."""
        workers, self._stale = self._stale + self.pool.revive(), []
        if not workers:
            return
        session = self.session
        with TemporaryDirectory(prefix=".state-", dir=cache_root()) as folder:
            path = Path(folder) / "state.zip"
            with writing(path), ZipFile(path, "w") as archive:
                write_state(archive, session.nlp, session.optimizer)

            def send(workers: list[RayWorker]) -> None:
                for worker in workers:
                    self.pool.tell(worker, "load", path)
                    for role, view in self._views.items():
                        self.pool.tell(worker, "open", role, ViewAddress.of(view))

            send(workers)
            self.pool.settle(send)

    def _tell_all(self, method: str, *args: Any) -> None:
        for worker in self.pool.workers:
            self.pool.tell(worker, method, *args)
