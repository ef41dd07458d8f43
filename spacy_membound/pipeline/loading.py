"""Load a pipeline without a second copy of its weights, leaving its vectors on disk."""

from collections.abc import Iterable, Mapping
from importlib import import_module
from itertools import compress
from pathlib import Path
from typing import Any

import numpy
import srsly
from catalogue import RegistryError
from confection import ConfigValidationError
from spacy.errors import Warnings
from spacy.language import Language
from spacy.pipeline import Sentencizer, TextCategorizer, Tok2Vec
from spacy.strings import get_string_id
from spacy.training.initialize import load_vectors_into_model
from spacy.util import OOV_RANK, get_model_meta, is_package, load_model_from_config
from spacy.vectors import Vectors

from ..errors import BudgetError, ConfigError
from ..memory.release import release
from ..messages import warn
from ..store.vectors import can_stay_on_disk, describe, find_pipeline
from ..store.vectors_disk import DiskVectors
from ..store.vectors_files import reading
from ..units import MiB, format_bytes
from .config import ensure_bounded, load_config
from .saving import stock_class
from .saving_weights import count_weight_bytes, plain_components, read_model
from .state import state_of

# A string store this small is loaded whole, as stock does. In memory it is ten times as large.
_SMALL_STRINGS_BYTES = MiB // 2
# These never turn a saved hash back into a string.
_STRINGLESS_COMPONENTS = (TextCategorizer, Tok2Vec, Sentencizer)


def load_bounded(model: str | Path, *, max_memory: str | None = None) -> Language:
    """`spacy.load(model)` within a budget, whether or not it was trained with the plugin.
    `max_memory` defaults to the budget that it was saved with, and otherwise to "auto"."""
    folder = find_pipeline(model)
    if isinstance(model, str) and folder != Path(model) and is_package(model):
        import_module(model)  # It registers the functions that it was packaged with.
    try:
        with reading(folder / "meta.json"):
            meta = get_model_meta(folder)
        config = ensure_bounded(load_config(folder / "config.cfg"), max_memory)
        nlp = load_model_from_config(config, meta=meta)
    except (ConfigValidationError, RegistryError, ImportError) as error:
        raise _explain(folder, error) from error
    except ValueError as error:
        if "[E002]" not in str(error):
            raise
        raise _explain(folder, error) from error
    _check_fit(nlp, folder)
    bounded = nlp.config["nlp"]
    with reading(folder):
        nlp.from_disk(folder)
    # `from_disk` has put back the saved config, without the callback or with another budget.
    nlp.config["nlp"] = bounded
    return nlp


def _explain(folder: Path, error: Exception) -> ConfigError:
    cause = "\n".join(str(error).strip().splitlines()[:6]).split("Available ")[0].strip()
    return ConfigError(
        f"{folder / 'config.cfg'} can't be used: {cause}",
        "If it names your own functions or components, pass their file with --code, "
        "or install the package that has them.",
    )


def _check_fit(nlp: Language, folder: Path) -> None:
    budget = state_of(nlp).budget
    if budget.max_gpu_memory is not None:
        return
    files = [path for name in nlp.component_names if (path := folder / name / "model").is_file()]
    room = budget.headroom() - describe(folder).index_bytes
    if sum(path.stat().st_size for path in files) <= room:
        return
    weights = sum(map(count_weight_bytes, files))
    if weights > room:
        raise BudgetError(
            f"{folder} has {format_bytes(weights)} of weights, and this process holds "
            f"{format_bytes(budget.max_memory - room)} beside them, "
            f"but max_memory is {format_bytes(budget.max_memory)}.",
            "Raise max_memory (--max-memory) above their sum, with some room for the documents.",
        )


def read_pipeline(
    nlp: Language,
    path: str | Path,
    exclude: Iterable[str] = (),
    overrides: Mapping[str, Any] | None = None,
) -> Language:
    """`Language.from_disk`. Static vectors, and a large string store, stay on disk."""
    path, exclude = Path(path), list(exclude)
    components = plain_components(nlp, exclude)
    vocab = path / "vocab"
    on_disk = "vocab" not in exclude and "vectors" not in exclude and _open_vectors(nlp, vocab)
    ours = [*components, *(["vectors"] if on_disk else [])]
    few_strings = not on_disk or (vocab / "strings.json").stat().st_size <= _SMALL_STRINGS_BYTES
    if not few_strings:
        ours.append("strings")
    stock_class(nlp).from_disk(nlp, path, exclude=exclude + ours, overrides=dict(overrides or {}))
    for name, component in components.items():
        component.from_disk(path / name, exclude=["vocab", "model"])
        read_model(component.model, path / name / "model")
    if not few_strings and "strings" not in exclude:
        _load_needed_strings(nlp)
    release()
    return nlp


def attach_vectors(nlp: Language, name_or_path: str | Path) -> None:
    """Give `nlp` the vectors of another pipeline, as `[initialize] vectors` does."""
    if not str(name_or_path).startswith("blank:"):
        folder = find_pipeline(name_or_path)
        if _open_vectors(nlp, folder / "vocab"):
            vectors = nlp.vocab.vectors
            with reading(folder / "meta.json"):
                vectors.name = srsly.read_json(folder / "meta.json").get("vectors", {}).get("name")
            if not len(vectors) or not vectors.n_keys:
                warn(Warnings.W112.format(name=name_or_path))
            for lexeme in nlp.vocab:
                lexeme.rank = vectors.key2row.get(lexeme.orth, OOV_RANK)
            release()
            return
    load_vectors_into_model(nlp, name_or_path)


def _open_vectors(nlp: Language, folder: Path) -> bool:
    """Attach the folder's vectors from disk. False if they are left for stock to load."""
    if type(nlp.vocab.vectors) not in (Vectors, DiskVectors):
        return False
    if can_stay_on_disk(folder):
        vectors = DiskVectors(folder)
        if len(vectors) or (folder / "strings.json").stat().st_size > _SMALL_STRINGS_BYTES:
            if isinstance(nlp.vocab.vectors, DiskVectors):
                vectors.cache_bytes = nlp.vocab.vectors.cache_bytes
            nlp.vocab.vectors = vectors
            return True
    if isinstance(nlp.vocab.vectors, DiskVectors) and folder.is_dir():
        nlp.vocab.vectors = Vectors()
    return False


def _load_needed_strings(nlp: Language) -> None:
    """Load what components such as a tagger may look up by hash. For spaCy's own, that is their
    labels and the strings that aren't there merely because they have a vector."""
    components = [component for _, component in nlp.components]
    if all(isinstance(component, _STRINGLESS_COMPONENTS) for component in components):
        return
    only_stock = all(
        getattr(component, "__module__", "").startswith("spacy.") for component in components
    )
    vectors = nlp.vocab.vectors
    for strings in vectors.read_strings():
        if only_stock:
            keys = numpy.array([get_string_id(string) for string in strings], dtype=numpy.uint64)
            strings = list(compress(strings, vectors.key2row.find(keys) < 0))
        for string in strings:
            nlp.vocab.strings.add(string)
    for component in components:
        for label in getattr(component, "labels", ()):
            nlp.vocab.strings.add(label)
