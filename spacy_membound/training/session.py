"""Builds a pipeline and its training objects in spaCy's order, so that they get its weights."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from itertools import islice
from typing import Any, Protocol

from spacy.language import Language
from spacy.schemas import ConfigSchemaTraining
from spacy.training import Example
from spacy.training.loop import create_evaluation_callback, subdivide_batch
from spacy.util import get_sourced_components, load_model_from_config, registry, resolve_dot_names
from thinc.api import Config, Optimizer, fix_random_seed, get_current_ops, set_gpu_allocator

from ..compat.training import link_components
from ..corpus.reader import Corpus
from ..errors import ConfigError
from ..messages import warn
from ..pipeline.state import state_of
from .batches import Batches, Reader

# What spaCy shows a streamed corpus's components at initialization.
STREAM_SAMPLE = 100
_LEAST = {"eval_frequency": 1, "accumulate_gradient": 1, "max_steps": 0, "max_epochs": -1}


def create_nlp(config: Config) -> Language:
    """Seed the random states and build the pipeline. Its weights aren't allocated yet."""
    _seed(config.interpolate().get("training", {}))
    return load_model_from_config(config, auto_fill=True)


@dataclass
class Session:
    """A pipeline with its resolved [training] block and its readers."""

    nlp: Language
    training: dict[str, Any]
    train_corpus: Reader
    dev_corpus: Reader

    @classmethod
    def resolve(cls, nlp: Language) -> "Session":
        config = nlp.config.interpolate()
        training = registry.resolve(config["training"], schema=ConfigSchemaTraining)  # type: ignore[arg-type]
        for name, least in _LEAST.items():
            if training[name] < least:
                raise ConfigError(f"training.{name} is {training[name]}.", f"Use {least} or more.")
        names = [training["train_corpus"], training["dev_corpus"]]
        return cls(nlp, training, *resolve_dot_names(config, names))

    @property
    def optimizer(self) -> Optimizer:
        return self.training["optimizer"]

    @contextmanager
    def averaged(self) -> Iterator[None]:
        """Use the averaged parameters, if the optimizer keeps them."""
        # `use_params` doesn't put the real ones back after an error, so it never sees one.
        swap = self.nlp.use_params(self.optimizer.averages)
        swap.__enter__()
        try:
            yield
        finally:
            swap.__exit__(None, None, None)

    def batches(self) -> Batches:
        batcher = self.nlp.config.interpolate()["training"]["batcher"]
        return Batches(self.nlp, self.train_corpus, batcher, max_epochs=self.training["max_epochs"])


def initialize(nlp: Language, config: Config, *, resuming: bool = False) -> Session:
    """Initialise `create_nlp(config)` as `spacy train` does, and start a session on it."""
    first = Session.resolve(nlp)
    streamed = first.training["max_epochs"] == -1
    state = state_of(nlp)
    state.listed = not streamed and not isinstance(first.train_corpus, Corpus)
    state.resuming = resuming
    frozen = first.training["frozen_components"]
    sourced = [name for name in get_sourced_components(config.interpolate()) if name not in frozen]
    if sourced:
        with nlp.select_pipes(enable=sourced):
            nlp.resume_training(sgd=first.optimizer)
    link_components(nlp)
    limit = STREAM_SAMPLE if streamed else None
    with nlp.select_pipes(disable=[*frozen, *sourced]):
        nlp.initialize(lambda: islice(first.train_corpus(nlp), limit), sgd=first.optimizer)
    _check_listeners(nlp, frozen, first.training["annotating_components"])
    _seed(first.training)
    return Session.resolve(nlp)


class Trainer(Protocol):
    """The work of a step, which may be done here or by other processes."""

    def update(self, batch: list[Example], dropout: float, losses: dict[str, float]) -> None:
        """Add the batch's losses to `losses`, and make one step of the session's optimizer on
        the session's pipeline. The loop advances the schedules."""

    def evaluate(self) -> tuple[float, dict[str, Any]]:
        """The weighted score and all scores, for the parameters that the pipeline has now:
        the loop has put the averages in place. A signal may raise Interrupted in here."""


# Entered once the weights are initialised or restored, and left however the run ends.
TrainerFactory = Callable[[Session], AbstractContextManager[Trainer]]


class LocalTrainer:
    def __init__(self, session: Session) -> None:
        self.session = session
        self._evaluate = create_evaluation_callback(
            session.nlp, session.dev_corpus, session.training["score_weights"]
        )

    def update(self, batch: list[Example], dropout: float, losses: dict[str, float]) -> None:
        training = self.session.training
        for part in subdivide_batch(batch, training["accumulate_gradient"]):
            self.session.nlp.update(
                part,
                drop=dropout,
                losses=losses,
                sgd=False,  # type: ignore[arg-type]
                exclude=training["frozen_components"],
                annotates=training["annotating_components"],
            )
        self.finish_update()

    def finish_update(self) -> None:
        """Step the optimizer with the gradients that the models hold."""
        pipe: Any
        for name, pipe in self.session.nlp.pipeline:
            trains = getattr(pipe, "is_trainable", False) and pipe.model not in (True, False, None)
            if trains and name not in self.session.training["frozen_components"]:
                pipe.finish_update(self.session.optimizer)

    def evaluate(self) -> tuple[float, dict[str, Any]]:
        return self._evaluate()


@contextmanager
def local_trainer(session: Session) -> Iterator[Trainer]:
    yield LocalTrainer(session)


def _seed(training: dict[str, Any]) -> None:
    seed = training.get("seed", 0)
    if isinstance(seed, int):
        fix_random_seed(seed)
    if training.get("gpu_allocator") and get_current_ops().device_type == "gpu":
        set_gpu_allocator(training["gpu_allocator"])


def _check_listeners(nlp: Language, frozen: list[str], annotating: list[str]) -> None:
    for name, pipe in nlp.pipeline:
        for listener in getattr(pipe, "listening_components", []):
            if listener not in nlp.pipe_names:
                continue
            if listener in frozen and name not in frozen:
                warn(f"{listener} is frozen but listens to {name}, which trains: it will degrade.")
            elif name in frozen and listener not in frozen and name not in annotating:
                warn(f"{listener} listens to the frozen {name}: add that to annotating_components.")
