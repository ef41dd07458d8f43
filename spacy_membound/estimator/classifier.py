"""`TextClassifier`: the commands' training and prediction, behind `fit` and `predict`."""

import gc
import inspect
import sys
from collections.abc import Iterator
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy
from numpy.typing import NDArray
from thinc.api import Config

from ..compat.cache_folder import scratch_folder
from ..config.init_config import build_config
from ..config.packages import check_packages
from ..errors import ConfigError, DataError, MemboundError
from ..inference.classify import score_texts
from ..inference.evaluate_file import evaluate_file
from ..inference.explain import explain
from ..inference.load import load_bounded
from ..inference.reading import open_texts, with_trained_fields
from ..inference.texts import as_records
from ..memory.release import release
from ..pipeline.language import BoundedLanguage
from ..scoring.calibration import label_thresholds
from ..scoring.classifiers import find_classifiers, is_exclusive
from ..sources.record import ReadOptions
from ..training.checkpoint.randomness import get_random_state, set_random_state
from ..training.dev_data import with_dev
from ..training.run import train
from .inputs import Texts, as_path, has_label_lists, paired, write_records
from .targets import Targets


class NotFittedError(MemboundError, ValueError, AttributeError):
    """Has the bases of scikit-learn's error of this name."""


class TextClassifier:
    """Trains a preset inside a memory budget, as `init-config` and `membound train` do.

    `holdout` is the share of the texts that chooses and calibrates the model. `model` and
    `frozen` are for the transformer preset. `verbose=None` shows progress in a notebook or a
    terminal. Wherever texts are taken, so is the path of a file in any of the data formats.
    """

    _estimator_type = "classifier"

    def __init__(
        self,
        preset: str = "linear",
        lang: str = "en",
        max_memory: str = "auto",
        *,
        holdout: float = 0.2,
        model: str | None = None,
        frozen: bool = False,
        random_state: int | None = 0,
        verbose: bool | None = None,
    ) -> None:
        self.preset = preset
        self.lang = lang
        self.max_memory = max_memory
        self.holdout = holdout
        self.model = model
        self.frozen = frozen
        self.random_state = random_state
        self.verbose = verbose

    def fit(self, X: Texts, y: Any = None, **reader_options: Any) -> "TextClassifier":
        """`y` has a label for each text, or a list of them, or is a 0/1 matrix. A file brings its
        own labels, and takes the reader's options, such as `text_field`."""
        vars(self).pop("nlp_", None)
        targets = Targets()
        with TemporaryDirectory(prefix=".fit-", dir=scratch_folder()) as temporary:
            folder = Path(temporary)
            if (path := as_path(X, y)) is not None:
                targets.form = "list" if has_label_lists(path, reader_options) else "one"
                config = self._config(path, targets, reader_options)
            else:
                path = write_records(folder / "texts.jsonl", X, targets, y)
                config = self._config(path, targets, reader_options)
                # No later run would find this store, so it goes with the folder.
                for reader in config["corpora"].values():
                    reader["cache_dir"] = temporary
            self._train(config, folder / "run")
            # The trained pipeline's cycles would otherwise stay beside the loaded one.
            gc.collect()
            release()
            nlp = load_bounded(folder / "run" / "model-best")
        if path.parent == folder:
            # `train --from` reads the saved config, and the folder is gone.
            nlp.config["paths"]["train"] = None
            for reader in nlp.config["corpora"].values():
                reader.pop("cache_dir", None)
        return self._adopt(nlp, targets)

    def predict_proba(self, X: Texts) -> NDArray[numpy.float32]:
        """(texts, classes), in the order of `classes_`."""
        return score_texts(self.nlp, self._texts(X))[:, self._columns]

    def predict(self, X: Texts) -> Any:
        """Labels in the type and the form that `fit` was given."""
        scores = self.predict_proba(X)
        if self._targets.form == "one":
            return self.classes_[scores.argmax(axis=1)]
        chosen = scores >= label_thresholds(self._textcat())[self._columns]
        if self._targets.form == "list":
            return [self.classes_[row].tolist() for row in chosen]
        matrix = numpy.zeros((len(chosen), len(self._targets.by_name)), dtype=int)
        matrix[:, self.classes_] = chosen
        return matrix

    def score(self, X: Texts, y: Any = None, sample_weight: Any = None) -> float:
        """The share of the texts with the right label, or with just the right labels."""
        if (path := as_path(X, y)) is not None:
            return evaluate_file(self.nlp, path)["cats_accuracy"]
        guesses, golds = self._as_sets(self.predict(X)), self._as_sets(y)
        given = set().union(*golds)
        if given and given.isdisjoint(self.classes_.tolist()):
            raise DataError(
                f"y has none of the model's labels. It has {list(given)[:5]}, "
                f"and the model has {self.classes_.tolist()[:5]}.",
                "Give the labels as fit was given them.",
            )
        right = [guess == gold for guess, gold in paired(guesses, golds)]
        return float(numpy.average(right, weights=sample_weight))

    def explain(self, X: Texts, *, label: Any = None, top_k: int = 5) -> list[dict[str, Any]]:
        """For each text, `{"label", "passages"}`: see `spacy_membound.explain`."""
        nlp, by_name = self.nlp, self._targets.by_name
        name = None if label is None else next(Targets().read([label]))
        rows = explain(nlp, self._texts(X), label=name, top_k=top_k)
        return [{**row, "label": by_name.get(row["label"], row["label"])} for row in rows]

    def save(self, path: str | PathLike[str]) -> None:
        """Write a spaCy pipeline, which the commands and `spacy.load` open too."""
        nlp = self.nlp
        self._targets.record(nlp.meta)
        # A parameter from a grid may be one of NumPy's numbers.
        params = {name: numpy.asarray(value).item() for name, value in self.get_params().items()}
        params["model"] = self.model and str(self.model)
        nlp.meta["membound_params"] = {"version": 1, **params}
        nlp.to_disk(Path(path))

    @classmethod
    def load(cls, path: str | PathLike[str], *, max_memory: str | None = None) -> "TextClassifier":
        """Open what `save` or a command wrote."""
        nlp = load_bounded(Path(path), max_memory=max_memory)
        saved = {"lang": nlp.lang, **nlp.meta.get("membound_params", {})}
        self = cls(**{name: saved[name] for name in cls().get_params() if name in saved})
        self.max_memory = max_memory or self.max_memory
        textcat = next(iter(find_classifiers(nlp).values()))
        return self._adopt(nlp, Targets.of(nlp.meta, multilabel=not is_exclusive(textcat)))

    @property
    def nlp(self) -> BoundedLanguage:
        """The trained spaCy pipeline."""
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(
                "This TextClassifier is not fitted yet.", "Call fit or load first."
            )
        return self.nlp_

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {name: getattr(self, name) for name in inspect.signature(type(self)).parameters}

    def set_params(self, **params: Any) -> "TextClassifier":
        for name, value in params.items():
            if name not in self.get_params():
                raise ConfigError(
                    f'TextClassifier has no parameter "{name}".',
                    f"It has: {', '.join(self.get_params())}.",
                )
            setattr(self, name, value)
        return self

    def __repr__(self) -> str:
        defaults = inspect.signature(type(self)).parameters
        changed = [f"{k}={v!r}" for k, v in self.get_params().items() if v != defaults[k].default]
        return f"{type(self).__name__}({', '.join(changed)})"

    def __sklearn_is_fitted__(self) -> bool:
        return "nlp_" in vars(self)

    def __sklearn_tags__(self) -> Any:
        # Only scikit-learn calls this, so it has been imported already.
        from sklearn.utils import ClassifierTags, InputTags, Tags, TargetTags

        return Tags(
            estimator_type="classifier",
            target_tags=TargetTags(required=True, multi_output=True),
            classifier_tags=ClassifierTags(multi_label=True),
            input_tags=InputTags(one_d_array=True, two_d_array=False, string=True),
        )

    def _config(self, data: Path, targets: Targets, reading: dict[str, Any]) -> Config:
        config = build_config(
            self.preset,
            lang=self.lang,
            multilabel=targets.form != "one",
            max_memory=self.max_memory,
            holdout=self.holdout,
            model=self.model,
            frozen=self.frozen,
            **reading,
        )
        check_packages(config)
        config["paths"]["train"] = str(data)
        config["system"]["seed"] = int(self.random_state or 0)
        return config if self.holdout else with_dev(config, None)

    def _train(self, config: Config, output: Path) -> None:
        watched = "ipykernel" in sys.modules or sys.stderr.isatty()
        # Training seeds the global generators, as spaCy does, and they are the caller's.
        random_state = get_random_state()
        try:
            train(config, output, quiet=not (watched if self.verbose is None else self.verbose))
        finally:
            set_random_state(random_state)

    def _adopt(self, nlp: BoundedLanguage, targets: Targets) -> "TextClassifier":
        if len(classifiers := find_classifiers(nlp)) > 1:
            raise ConfigError(
                f"The pipeline has several classifiers: {', '.join(classifiers)}.",
                "Use spacy_membound.classify, with component.",
            )
        self.nlp_, self._targets = nlp, targets
        self.classes_, self._columns = targets.classes(self._textcat().labels)
        return self

    def _as_sets(self, y: Any) -> list[set[Any]]:
        """Each text's labels. One with the name of a class stands for it, as "1" does for 1."""
        given = Targets()
        rows = [[names] if isinstance(names, str) else names for names in given.read(y)]
        own = dict(zip((self._textcat().labels[i] for i in self._columns), self.classes_.tolist()))
        return [{own.get(name, given.by_name[name]) for name in row} for row in rows]

    def _textcat(self) -> Any:
        return next(iter(find_classifiers(self.nlp).values()))

    def _texts(self, X: Texts) -> Iterator[str]:
        if (path := as_path(X)) is None:
            yield from (record.text for record in as_records(X, "TextClassifier"))  # type: ignore[arg-type]
            return
        options = with_trained_fields(ReadOptions(), find_classifiers(self.nlp))
        with open_texts(path, options, self.nlp.membound.budget) as records:
            yield from (record.text for record in records)
