"""From a config to a bounded pipeline."""

from spacy.language import Language
from spacy.training.initialize import init_vocab
from spacy.util import load_model_from_config, registry
from thinc.api import Config, ConfigValidationError

from ..errors import invalid_config
from ..pipeline.budget_block import ensure_bounded


def build_nlp(config: Config) -> Language:
    """A bounded pipeline with no weights yet, that tokenises as it will in training."""
    try:
        nlp = load_model_from_config(ensure_bounded(config), auto_fill=True)
        block = nlp.config.interpolate()["initialize"]
        settings = registry.resolve(
            {key: block[key] for key in ("before_init", "lookups", "tokenizer")}
        )
    except ConfigValidationError as error:
        raise invalid_config(error) from error
    if settings["before_init"] is not None:
        settings["before_init"](nlp)
    init_vocab(nlp, lookups=settings["lookups"])
    if hasattr(nlp.tokenizer, "initialize"):
        nlp.tokenizer.initialize(list, nlp=nlp, **settings["tokenizer"])
    return nlp
