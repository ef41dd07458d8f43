"""Train a config into a folder, from its start or from its last checkpoint."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from thinc.api import Config, ConfigValidationError

from ..config.build import build_nlp
from ..errors import ConfigError, DataError, invalid_config
from ..memory.monitor import MONITOR
from ..messages import say, warn
from ..pipeline.budget_block import ensure_bounded
from .checkpoint import identity
from .checkpoint.archive import Checkpoint
from .checkpoint.folder import RunFolder
from .checkpoint.saver import Saver
from .checkpoint.weights import unsaved_layers
from .loop import Loop
from .progress import Progress
from .session import Session, TrainerFactory, create_nlp, initialize, local_trainer

CHECKPOINT_SECONDS = 300.0


@dataclass(frozen=True)
class Result:
    """`best_score` is model-best's weighted score on the dev corpus."""

    last_step: int
    best_step: int
    best_score: float


def train(
    config: Config,
    output: Path,
    *,
    resume: bool = False,
    overwrite: bool = False,
    checkpoint_seconds: float = CHECKPOINT_SECONDS,
    trainer: TrainerFactory = local_trainer,
) -> Result:
    """Leave model-best, model-last, checkpoints and a log in `output`.

    `resume` goes on from the checkpoint there, if there is one. `overwrite` starts over
    whatever is there. With neither, an unfinished run is an error. After SIGINT or SIGTERM,
    a checkpoint is saved and `interrupts.Interrupted` is raised.
    """
    config = ensure_bounded(config)
    folder = RunFolder(Path(output))
    MONITOR.start()
    # What an earlier run in this process left doesn't belong in this one's log.
    MONITOR.drain()
    with folder.locked():
        checkpoint = None if overwrite else _find_checkpoint(folder, resume)
        try:
            with MONITOR.phase("initialize"):
                if checkpoint is not None and _is_done(config, checkpoint, folder):
                    say(f"{folder.path} has finished training. There is nothing to do.")
                    return _result(checkpoint.progress())
                saver, progress = (
                    _start(config, folder)
                    if checkpoint is None
                    else _resume(config, folder, checkpoint)
                )
        except ConfigValidationError as error:
            raise invalid_config(error) from error
        with trainer(saver.session) as worker:
            Loop(worker, saver, progress, checkpoint_seconds=checkpoint_seconds).run()
    return _result(progress)


def _find_checkpoint(folder: RunFolder, resume: bool) -> Checkpoint | None:
    if resume:
        checkpoint = folder.newest()
        if checkpoint is None:
            say(f"{folder.path} has no checkpoint to resume from. Starting afresh.")
        return checkpoint
    if steps := folder.steps():
        try:
            finished = Checkpoint(folder.checkpoint_path(steps[-1])).progress().finished
        except DataError:
            finished = False
        if not finished:
            raise ConfigError(
                f"{folder.path} holds an unfinished run, saved at step {steps[-1]:,}.",
                "Go on with --resume, start over with --overwrite, or choose another folder.",
            )
        say(f"Replacing the finished run in {folder.path}.")
    return None


def _is_done(config: Config, checkpoint: Checkpoint, folder: RunFolder) -> bool:
    """Decided without initialising the model."""
    progress = checkpoint.progress()
    if not progress.finished or not folder.agrees_with(progress):
        return False
    nlp = build_nlp(config)
    identity.check_settings(checkpoint.state["settings"], identity.fixed_settings(nlp), folder.path)
    training = nlp.config.interpolate()["training"]
    return progress.should_stop(training) and not identity.changed_data(
        checkpoint.state["data"], identity.describe_data(nlp)
    )


def _start(config: Config, folder: RunFolder) -> tuple[Saver, Progress]:
    nlp = create_nlp(config)
    settings, given = identity.fixed_settings(nlp), identity.component_settings(nlp)
    session = initialize(nlp, config)
    if layers := unsaved_layers(nlp):
        warn(f"Checkpoints can't hold the weights of {layers[0]}, so this run can't be resumed.")
    record: dict[str, Any] = {
        "settings": settings,
        "chosen": identity.chosen_settings(given, nlp),
        "data": identity.describe_data(nlp),
    }
    saver = Saver(session, session.batches(), folder, record)
    folder.clear()
    return saver, Progress()


def _resume(config: Config, folder: RunFolder, checkpoint: Checkpoint) -> tuple[Saver, Progress]:
    record = {key: checkpoint.state[key] for key in ("settings", "chosen", "data")}
    session = _rebuild(config, record, folder.path)
    identity.check_data(record["data"], identity.describe_data(session.nlp), folder.path)
    progress = checkpoint.progress()
    if not progress.should_stop(session.training):
        progress = replace(progress, finished=False, final=None, epochs_done=0)
    saver = Saver(session, session.batches(), folder, record)
    saver.restore(checkpoint, progress)
    say(f"Resuming {folder.path} after step {progress.step:,}.")
    return saver, progress


def _rebuild(config: Config, record: dict[str, Any], output: Path) -> Session:
    nlp = create_nlp(config)
    identity.check_settings(record["settings"], identity.fixed_settings(nlp), output)
    if record["chosen"]:
        nlp = create_nlp(identity.with_chosen(config, record["chosen"]))
    session = initialize(nlp, config, resuming=True)
    if layers := unsaved_layers(nlp):
        raise ConfigError(
            f"Can't resume {output}: checkpoints don't hold the weights of {layers[0]}.",
            "Start over with --overwrite.",
        )
    return session


def _result(progress: Progress) -> Result:
    best = progress.model_best_step
    scores = {step: score for score, step in progress.results}
    if progress.final is not None:
        scores[progress.step] = progress.final["score"]
    return Result(progress.step, best, float(scores[best]))
