"""spaCy's training loop, step for step, with checkpoints and an evaluation at the end."""

import sys
import time
from typing import Any

from spacy.training import Example
from spacy.training.loop import update_meta

from ..memory.monitor import MONITOR
from ..reporting.recorder import LOOP_RECORDER, Recorder
from .checkpoint.randomness import get_random_state, set_random_state
from .checkpoint.saver import Saver
from .interrupts import Interrupted, Interrupts
from .progress import Progress
from .session import Trainer


class Loop:
    """Trains from `progress` on, and keeps it up to date."""

    def __init__(
        self, trainer: Trainer, saver: Saver, progress: Progress, *, checkpoint_seconds: float
    ) -> None:
        self._trainer, self._saver, self._progress = trainer, saver, progress
        self._session, self._batches = saver.session, saver.batches
        self._checkpoint_seconds = checkpoint_seconds
        self._interrupts = Interrupts()
        self._began = time.monotonic() - progress.seconds
        nlp, training = self._session.nlp, self._session.training
        token = LOOP_RECORDER.set(None)
        try:
            with nlp.select_pipes(disable=training["frozen_components"]):
                self._recorder = Recorder(nlp, steps=progress.step + 1, words=progress.words)
                LOOP_RECORDER.set(self._recorder)
                self._log_step, self._close_logger = training["logger"](nlp, sys.stdout, sys.stderr)
        finally:
            LOOP_RECORDER.reset(token)

    def run(self) -> None:
        """After SIGINT or SIGTERM, this saves a checkpoint and raises Interrupted."""
        self._recorder.open(self._saver.folder.path, append=self._progress.step >= 0)
        status = "failed"
        try:
            with self._interrupts:
                self._train()
            status = "finished"
        except Interrupted:
            status = "interrupted"
            if self._saver.saved_step < self._progress.step:
                self._save()
            raise
        finally:
            self._close_logger()
            self._recorder.close(status, saves=self._saver.count, save_seconds=self._saver.seconds)

    def _train(self) -> None:
        progress, training = self._progress, self._session.training
        while True:
            if progress.evaluation_due(training):
                self._evaluate(final=False)
            if progress.should_stop(training):
                break
            self._interrupts.check()
            batch = next(self._batches, None)
            if batch is None:
                progress.epochs_done = training["max_epochs"]
                break
            self._step(batch)
            if time.monotonic() - self._saver.saved_at >= self._checkpoint_seconds:
                self._save()
        if progress.scored_step < progress.step:
            self._evaluate(final=True)
        elif not progress.finished:
            progress.finished = True
            self._save()

    def _step(self, batch: list[Example]) -> None:
        session, progress = self._session, self._progress
        step = progress.step + 1
        if session.training["before_update"]:
            session.training["before_update"](
                session.nlp, {"step": step, "epoch": self._batches.epoch}
            )
        self._trainer.update(batch, session.training["dropout"], progress.losses)
        session.optimizer.step_schedules()
        progress.step = step
        progress.words += sum(map(len, batch))
        self._recorder.stepped(progress.words, progress.losses)
        if not progress.evaluation_due(session.training):
            self._log_step(None)

    def _evaluate(self, *, final: bool) -> None:
        session, progress = self._session, self._progress
        random_state = get_random_state()
        try:
            # An evaluation can outlast the grace that follows SIGTERM, and is easily redone.
            with MONITOR.phase("evaluate"), session.averaged(), self._interrupts.at_once():
                score, scores = self._trainer.evaluate()
        except Interrupted:
            set_random_state(random_state)
            raise
        info: dict[str, Any] = {
            "epoch": self._batches.epoch,
            "step": progress.step,
            "score": score,
            "other_scores": scores,
            "losses": progress.losses,
            "checkpoints": [*progress.results, (score, progress.step)],
            "seconds": int(time.monotonic() - self._began),
            "words": progress.words,
            "output_path": str(self._saver.folder.last),
        }
        with session.nlp.select_pipes(disable=session.training["frozen_components"]):
            update_meta(session.training, session.nlp, info)
        performance = session.nlp.meta["performance"]
        if final:
            is_best = bool(progress.is_best(score))
            progress.final = {"score": score, "is_best": is_best, "performance": performance}
            set_random_state(random_state)
        else:
            progress.add_result(score, performance)
        progress.finished = final or progress.should_stop(session.training)
        # Before the checkpoint, so that a resumed log never lacks it.
        self._recorder.evaluated(info, final=final)
        self._save()
        self._log_step(info)

    def _save(self) -> None:
        self._progress.seconds = time.monotonic() - self._began
        self._saver.save(self._progress)
        self._recorder.lap()
