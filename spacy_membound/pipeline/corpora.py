"""From a config to its checked training and dev corpora."""

from collections.abc import Iterator

from spacy.language import Language
from spacy.pipeline import TextCategorizer
from spacy.training.initialize import init_vocab
from spacy.util import load_model_from_config, registry
from thinc.api import Config, ConfigValidationError

from ..corpus.roles import check_components, reader_block
from ..corpus.view import View
from ..messages import warn
from ..store.checks import check_dev, check_labels
from .config import ensure_bounded, invalid


def build_nlp(config: Config) -> Language:
    """A bounded pipeline with no weights yet, that tokenises as it will in training."""
    try:
        nlp = load_model_from_config(ensure_bounded(config), auto_fill=True)
        block = nlp.config.interpolate()["initialize"]
        settings = registry.resolve(
            {key: block[key] for key in ("before_init", "lookups", "tokenizer")}
        )
    except ConfigValidationError as error:
        raise invalid(error) from error
    if settings["before_init"] is not None:
        settings["before_init"](nlp)
    init_vocab(nlp, lookups=settings["lookups"])
    if hasattr(nlp.tokenizer, "initialize"):
        nlp.tokenizer.initialize(list, nlp=nlp, **settings["tokenizer"])
    return nlp


def classifiers(nlp: Language) -> Iterator[tuple[str, TextCategorizer]]:
    """The active text classifiers, with their names."""
    return ((name, pipe) for name, pipe in nlp.pipeline if isinstance(pipe, TextCategorizer))


def is_exclusive(textcat: TextCategorizer) -> bool:
    return not textcat.support_missing_values


def open_view(nlp: Language, role: str, *, optional: bool = False) -> View | None:
    """The config's "train" or "dev" corpus. None if another reader reads it, or if it is
    `optional` and has no path."""
    block = reader_block(nlp.config.interpolate(), role)
    if not block or (optional and not block.get("path")):
        return None
    try:
        return registry.resolve({"corpus": block})["corpus"].view(nlp)
    except ConfigValidationError as error:
        raise invalid(error) from error


def check_views(nlp: Language, train: View | None, dev: View | None) -> None:
    """Raise or warn now for what would spoil the run later."""
    config = nlp.config.interpolate()
    frozen = config["training"].get("frozen_components", [])
    block, unused = reader_block(config, "dev"), config.get("paths", {}).get("dev")
    if block.get("holdout") and unused not in (None, block["path"]):
        warn(f"{unused} is not used: the config holds its dev data out of {block['path']}.")
    for name, textcat in classifiers(nlp):
        if train is not None and name not in frozen:
            check_labels(train.store, train.docs, exclusive=is_exclusive(textcat), component=name)
    if train is not None and dev is not None:
        check_dev(train.store, train.docs, dev.store, dev.docs)


def training_views(nlp: Language) -> tuple[View | None, View | None]:
    """The training and dev corpora, checked against the pipeline and each other."""
    config = nlp.config.interpolate()
    if reader_block(config, "train"):
        check_components(nlp, config["training"].get("frozen_components", []))
    train, dev = open_view(nlp, "train"), open_view(nlp, "dev")
    check_views(nlp, train, dev)
    return train, dev
