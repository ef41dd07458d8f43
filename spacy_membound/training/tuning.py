"""Calibrating a finished run's best model on its dev data."""

import gc
from typing import Any

from thinc.api import Config

from ..corpus.reader import Corpus
from ..corpus.roles import READER
from ..errors import DataError
from ..inference.load import load_bounded
from ..inference.tune import save_tuning, tune
from ..memory.release import release
from ..messages import say, warn
from ..pipeline.corpora import dev_reader
from ..reporting.log import LOG_NAME, LogWriter, new_event
from ..reporting.recorder import excess_events
from ..reporting.summary import summarize_classifier, summarize_scores
from ..scoring.calibration import CFG_KEY
from ..scoring.classifiers import classifiers
from .checkpoint.folder import RunFolder

# Their scores stay as they were released.
_UNTUNED = ("spacy-membound.TextCatLinear.v1", "spacy-membound.TextCatLinearCNN.v1")


def components_to_tune(config: Config) -> list[str]:
    """The trained classifiers that have one of the presets' architectures."""

    def is_preset(block: dict[str, Any]) -> bool:
        name = block.get("model", {}).get("@architectures", "")
        is_classifier = block.get("factory") in ("textcat", "textcat_multilabel")
        return is_classifier and name.startswith("spacy-membound.") and name not in _UNTUNED

    skipped = [*config["training"]["frozen_components"], *config["nlp"]["disabled"]]
    trained = (name for name in config["nlp"]["pipeline"] if name not in skipped)
    return [name for name in trained if is_preset(config["components"][name])]


def tune_best(folder: RunFolder, config: Config, *, step: int, max_memory: int) -> None:
    """Tune model-best, which is that of `step`, unless that has been done. `config` is filled
    and interpolated. Only the classifiers' settings are written, each in one piece."""
    names, dev = components_to_tune(config), dev_reader(config)
    if not names or dev is None:
        return
    if not isinstance(dev, Corpus):
        say(f"The dev reader is not {READER}, so calibrating the model is left to `membound tune`.")
        return
    # The pipeline that trained refers to itself.
    gc.collect()
    release()
    nlp = load_bounded(folder.best, max_memory=str(max_memory))
    names = [n for n, pipe in classifiers(nlp).items() if n in names and CFG_KEY not in pipe.cfg]
    if not names:
        return
    view = dev.view(nlp)
    for name in names:
        try:
            say(tune(nlp, view, component=name))
        except DataError as error:
            warn(f"The model is not calibrated. {error.problem}")
    nlp.evaluate(view)
    found = nlp.membound.evaluation
    tuned = new_event("tuned", step) | summarize_scores(found) | summarize_classifier(found)
    log = LogWriter(folder.path / LOG_NAME, append=True)
    for event in [*excess_events(nlp.membound.budget, step), tuned]:
        log.write(event)
    save_tuning(nlp, folder.best)
