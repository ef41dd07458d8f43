"""Save a pipeline in stock's format, in little memory, and all at once or not at all."""

from collections.abc import Iterable
from pathlib import Path

from spacy.language import Language

from ..atomic import replace_folder, writing
from ..vectors.disk import DiskVectors
from .saving_weights import plain_components, write_model


def stock_class(nlp: Language) -> type[Language]:
    """The class that `nlp` has without the plugin."""
    return getattr(nlp, "unbounded", type(nlp))


def save_pipeline(nlp: Language, path: str | Path, exclude: Iterable[str] = ()) -> None:
    """`Language.to_disk`, except that `path` holds a whole pipeline, old or new, at every
    instant. Other files in `path` stay."""
    path = Path(path)
    with writing(path), replace_folder(path, keep_others=True) as draft:
        _write_pipeline(nlp, draft, list(exclude), path)


def _write_pipeline(nlp: Language, folder: Path, exclude: list[str], destination: Path) -> None:
    components = plain_components(nlp, exclude)
    vectors = nlp.vocab.vectors
    on_disk = isinstance(vectors, DiskVectors) and "vocab" not in exclude
    ours = [*components, *(["strings", "vectors"] if on_disk else [])]
    stock_class(nlp).to_disk(nlp, folder, exclude=exclude + ours)
    for name, component in components.items():
        component.to_disk(folder / name, exclude=["vocab", "model"])
        write_model(component.model, folder / name / "model")
    if on_disk:
        vectors.saves.write(
            folder / "vocab",
            vectors="vectors" not in exclude,
            strings=None if "strings" in exclude else nlp.vocab.strings,
            destination=destination / "vocab",
        )
