"""`apply --workers`: the driver reads and writes, and workers tokenise and score."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from ..messages import say
from ..pipeline.apply import ScoreChunks
from ..pipeline.classify import Classifier
from ..pipeline.loading import load_bounded
from ..pipeline.predict import Scores
from ..pipeline.state import state_of
from ..sources.record import Record
from .crew import Crew, Request, hire
from .pool import Pool
from .surroundings import budget_settings


@contextmanager
def score_on_workers(
    classifier: Classifier, model: str, component: str | None, request: Request
) -> Iterator[ScoreChunks]:
    """The `score_chunks` for `apply_to_file`. `classifier` was loaded from `model`."""
    with hire(request, **budget_settings(classifier.nlp.config)) as crew:
        say(crew.describe())
        shared = [Path(model)] if Path(model).exists() else []
        with Pool(crew, _load, model, component, crew, code=request.code, shared=shared) as pool:

            def score_chunks(chunks: Iterable[list[Record]]) -> Iterator[Scores]:
                for _, scores in pool.map("score", chunks, instead=classifier.score):
                    yield scores
                    pool.revive()

            yield score_chunks


def _load(model: str, component: str | None, crew: Crew) -> Classifier:
    nlp = load_bounded(model, max_memory=str(crew.max_memory))
    state = state_of(nlp)
    state.budget = replace(state.budget, threads=crew.threads)
    return Classifier(nlp, component)
