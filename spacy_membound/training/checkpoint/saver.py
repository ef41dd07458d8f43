"""Saves a run and restores it, keeping model-best and model-last in step with the checkpoint.

The checkpoint is written first, and is the only record that counts. Each model carries a
stamp of its step, so after a kill between the three saves the models are written again.
"""

import time
from pathlib import Path
from typing import Any

from spacy.training.loop import create_before_to_disk_callback

from ...atomic import replace_file, writing
from ...errors import BudgetError
from ...memory.release import OUT_OF_MEMORY
from ..batches import Batches
from ..progress import Progress
from ..session import Session
from .archive import Checkpoint, write_checkpoint
from .folder import STAMP, RunFolder, stamp
from .randomness import get_random_state, set_random_state
from .weights import check_finite


class Saver:
    """`identity` goes into each checkpoint. `seconds` is the time that `count` saves took."""

    def __init__(
        self, session: Session, batches: Batches, folder: RunFolder, identity: dict[str, Any]
    ) -> None:
        self.session, self.batches, self.folder = session, batches, folder
        self.count, self.seconds = 0, 0.0
        self.saved_at = time.monotonic()
        self.saved_step = -1
        self._saved_best = -1
        self._identity = identity
        self._before_to_disk = create_before_to_disk_callback(session.training["before_to_disk"])

    def save(self, progress: Progress) -> None:
        started = time.monotonic()
        check_finite(self.session.nlp)
        random_state = get_random_state()
        state = {**self._identity, "random": random_state, "position": self.batches.position()}
        path = self.folder.checkpoint_path(progress.step)
        try:
            with writing(path), replace_file(path) as draft:
                write_checkpoint(
                    draft,
                    self.session.nlp,
                    self.session.optimizer,
                    order=self.batches.order,
                    progress=progress,
                    state=state,
                )
            self._save_models(progress)
        except OUT_OF_MEMORY as error:
            raise BudgetError(
                f"Ran out of memory while saving to {self.folder.path}. The last save is intact.",
                "Free some memory, or lower max_memory, and go on with --resume.",
            ) from error
        if progress.step != self.saved_step:
            # With the one before it, and with what each needs to rebuild model-best.
            needed = {progress.step, progress.best_step, self.saved_step, self._saved_best}
            self.folder.keep_only(needed)
        # Saves come at any time, so a before_to_disk callback's draws must not count.
        set_random_state(random_state)
        self._mark(progress)
        self.count += 1
        self.seconds += self.saved_at - started

    def restore(self, checkpoint: Checkpoint, progress: Progress) -> None:
        """Put the session, the batches, the models and the random states as they were.
        `progress` is the checkpoint's, without the final evaluation if the run is to go on."""
        nlp, optimizer, folder = self.session.nlp, self.session.optimizer, self.folder
        checkpoint.load_order(self.batches.order)
        best = progress.model_best_step
        if best < 0:
            folder.remove_model(folder.best)
        elif best != progress.step and not folder.holds(folder.best, stamp(best, best)):
            earlier = Checkpoint(folder.checkpoint_path(best))
            earlier.load_weights(nlp, optimizer)
            self._save_model(folder.best, earlier.progress())
        checkpoint.load_weights(nlp, optimizer)
        self._save_models(progress)
        folder.keep_only([step for step in folder.steps() if step <= progress.step])
        for _ in range(progress.step + 1 if optimizer.schedules else 0):
            optimizer.step_schedules()
        self.batches.seek(checkpoint.state["position"])
        set_random_state(checkpoint.state["random"])
        self._mark(progress)

    def _mark(self, progress: Progress) -> None:
        self.saved_at = time.monotonic()
        self.saved_step, self._saved_best = progress.step, progress.best_step

    def _save_models(self, progress: Progress) -> None:
        is_best = progress.model_best_step == progress.step
        for model in [self.folder.best, self.folder.last] if is_best else [self.folder.last]:
            if not self.folder.holds(model, stamp(progress.step, progress.scored_step)):
                self._save_model(model, progress)

    def _save_model(self, path: Path, progress: Progress) -> None:
        nlp = self.session.nlp
        final = progress.final
        nlp.meta["performance"] = final["performance"] if final else progress.performance
        nlp.meta[STAMP] = stamp(progress.step, progress.scored_step)
        with self.session.averaged():
            self._before_to_disk(nlp).to_disk(path)
