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
from types import SimpleNamespace
from typing import Any, cast
from zipfile import ZipFile

from spacy.language import Language
from spacy.training import Example
from spacy.training.loop import create_evaluation_callback, subdivide_batch

from ..atomic import writing
from ..corpus.batchers import by_tokens
from ..corpus.reader import Corpus
from ..corpus.stored_example import StoredExample
from ..corpus.view import View
from ..optim.gradients import Gradients
from ..pipeline.evaluate import score
from ..pipeline.predict import Scores
from ..pipeline.update import draw_seed
from ..store.cache import cache_root
from ..training.checkpoint.weights import write_weights
from ..training.session import LocalTrainer, Session
from .packing import Arrays, add_packed, count_bytes, pack
from .pool import Pool, Worker, WorkerLost
from .replica import ViewAddress, checksum
from .shares import Piece, compute_share, split_by_tokens, take_step, trained_models

# Enough that no worker waits long for the last of an evaluation.
_CHUNKS_PER_WORKER = 4


class ParallelTrainer(LocalTrainer):
    """`pool` holds Replicas. `totals` counts steps, bytes and seconds, for benchmarks."""

    def __init__(self, session: Session, pool: Pool) -> None:
        super().__init__(session)
        self.pool = pool
        self.totals: dict[str, float] = Counter()  # type: ignore[assignment]
        self._views: dict[str, View] = {}
        self._stale = list(pool.workers)
        self._step_info: dict[str, Any] | None = None
        if callback := session.training["before_update"]:
            session.training["before_update"] = partial(self._before_update, callback)
        self._catch_up()

    def update(self, batch: list[Example], dropout: float, losses: dict[str, float]) -> None:
        arrays = self.gradient(batch, dropout, losses)
        optimizer = self.session.optimizer
        scheduled = {name: getattr(optimizer, name) for name in optimizer.schedules}
        self._tell_all("step", self.pool.ray.put(arrays), scheduled)
        started = time.perf_counter()
        take_step(self, arrays)
        self.totals["optimizer_seconds"] += time.perf_counter() - started
        self.totals["bytes_out"] += count_bytes(arrays)
        self.totals["steps"] += 1

    def gradient(self, batch: list[Example], dropout: float, losses: dict[str, float]) -> Arrays:
        """The batch's gradient, packed."""
        pool, models = self.pool, trained_models(self.session)
        self._catch_up()
        view = self._open("train", batch)
        if self._step_info is not None:
            self._tell_all("before_update", self._step_info)
        shares = self._share_out(batch)
        calls = [pool.ask(w, "compute", share, dropout) for w, share in zip(pool.workers, shares)]
        total = Gradients()
        summing = 0.0
        for share, call in zip(shares, calls):
            try:
                arrays, own, seconds = pool.result(call)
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

    def evaluate(self) -> tuple[float, dict[str, Any]]:
        session, nlp = self.session, self.session.nlp
        if not isinstance(session.dev_corpus, Corpus):
            return super().evaluate()
        self._find_stale()
        sharded = SimpleNamespace(
            evaluate=partial(nlp.evaluate, score_chunks=self._score_chunks),  # type: ignore[call-arg]
            pipe_names=nlp.pipe_names,
        )
        result = create_evaluation_callback(
            cast(Language, sharded),
            lambda _: session.dev_corpus(nlp),
            session.training["score_weights"],
        )()
        self._tell_all("release")
        return result

    def _share_out(self, batch: list[Example]) -> list[list[Piece]]:
        """Seeds and keys are those of a single process, so the dropout is too."""
        parts = list(subdivide_batch(batch, self.session.training["accumulate_gradient"]))
        n_workers = len(self.pool.workers)
        ranks = iter(split_by_tokens([len(eg) for part in parts for eg in part], n_workers))
        shares: list[list[Piece]] = [[] for _ in range(n_workers)]
        for part in parts:
            seed = draw_seed()
            pieces = [Piece(seed, len(part)) for _ in shares]
            for key, example in enumerate(part):
                piece = pieces[next(ranks)]
                piece.indices.append(example.index)
                piece.keys.append(key)
            for share, piece in zip(shares, pieces):
                if piece.keys:
                    share.append(piece)
        return shares

    def _score_chunks(
        self, chunks: Iterable[list[Example]]
    ) -> Iterator[tuple[list[Example], dict[str, Scores]]]:
        def smaller() -> Iterator[list[Example]]:
            size = 0
            for chunk in chunks:
                lengths = self._open("dev", chunk).lengths
                size = (
                    size
                    or int(lengths.sum()) // (_CHUNKS_PER_WORKER * self.pool.resources.size) + 1
                )
                yield from by_tokens(chunk, size)

        return self.pool.map(
            "score",
            smaller(),
            instead=partial(score, self.session.nlp),
            pack=lambda chunk: ([cast(StoredExample, eg).index for eg in chunk],),
        )

    def _before_update(self, callback: Any, nlp: Language, info: dict[str, Any]) -> None:
        # A worker that takes on the driver's state afterwards would get the call's effect twice.
        self._catch_up()
        self._step_info = dict(info)
        callback(nlp, info)

    def _open(self, role: str, examples: list[Example]) -> View:
        view = cast(StoredExample, examples[0]).view
        if self._views.get(role) is not view:
            self._tell_all("open", role, self.pool.ray.put(ViewAddress.of(view)))
            self._views[role] = view
        return view

    def _find_stale(self) -> None:
        """Unlike processors round differently, so replicas may drift apart. A drift is too small
        to matter to one evaluation, and ends before the next step."""
        calls = [self.pool.ask(worker, "checksum") for worker in self.pool.workers]
        expected = checksum(self.session)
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
                write_weights(archive, session.nlp, session.optimizer)

            def send(workers: list[Worker]) -> None:
                for worker in workers:
                    self.pool.tell(worker, "load", path)
                    for role, view in self._views.items():
                        self.pool.tell(worker, "open", role, ViewAddress.of(view))

            send(workers)
            self.pool.settle(send)

    def _tell_all(self, method: str, *args: Any) -> None:
        for worker in self.pool.workers:
            self.pool.tell(worker, method, *args)
