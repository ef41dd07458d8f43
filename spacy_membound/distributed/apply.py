"""`apply --workers`: the driver reads and writes, and workers tokenise and score."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from ..corpus.long_docs import Scores
from ..inference.apply import ScoreRecords
from ..inference.classify import RecordScorer
from ..inference.load import load_bounded
from ..messages import say
from ..pipeline.budget_block import budget_settings
from ..sources.record import Record
from .pool import RayPool
from .resources import Request, WorkerResources, connect


@contextmanager
def score_on_workers(
    scorer: RecordScorer, model: str, component: str | None, request: Request
) -> Iterator[ScoreRecords]:
    """The `score_chunks` for `apply_to_file`. `scorer` was loaded from `model`."""
    with connect(request, **budget_settings(scorer.nlp.config)) as resources:
        say(resources.describe())
        shared = [Path(model)] if Path(model).exists() else []
        with RayPool(
            resources, _load, model, component, resources, code=request.code, shared=shared
        ) as pool:

            def score_chunks(chunks: Iterable[list[Record]]) -> Iterator[Scores]:
                for _, scores in pool.map("score", chunks, instead=scorer.score):
                    yield scores
                    pool.revive()

            yield score_chunks


def _load(model: str, component: str | None, resources: WorkerResources) -> RecordScorer:
    nlp = load_bounded(model, max_memory=str(resources.max_memory))
    runtime, saved = nlp.membound, nlp.membound.budget
    runtime.budget = replace(saved, threads=resources.threads)
    runtime.budget.guard.relieve = saved.guard.relieve
    return RecordScorer(nlp, component)
