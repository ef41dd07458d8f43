"""From a config to a bounded pipeline."""

from collections.abc import Iterator
from contextlib import contextmanager

from catalogue import RegistryError
from spacy.training.initialize import init_vocab
from spacy.util import load_model_from_config, registry
from thinc.api import Config, ConfigValidationError

from ..errors import ConfigError, invalid_config
from ..pipeline.budget_block import ensure_bounded
from ..pipeline.language import BoundedLanguage, as_bounded


@contextmanager
def resolving(name: str = "The config") -> Iterator[None]:
    """Report what spaCy can't find or validate in a config as a ConfigError."""
    try:
        yield
    except ConfigValidationError as error:
        raise invalid_config(error, name) from error
    except (RegistryError, ValueError) as error:
        if not isinstance(error, RegistryError) and "[E002]" not in str(error):
            raise
        cause = str(error).strip().split("Available ")[0].split("This usually")[0].strip()
        raise ConfigError(
            f"{name} can't be used: {cause}",
            "If it names your own functions or components, pass their file with --code, "
            "or install the package that has them.",
        ) from error


def build_nlp(config: Config) -> BoundedLanguage:
    """A bounded pipeline with no weights yet, that tokenises as it will in training."""
    with resolving():
        nlp = as_bounded(load_model_from_config(ensure_bounded(config), auto_fill=True))
        block = nlp.config.interpolate()["initialize"]
        settings = registry.resolve(
            {key: block[key] for key in ("before_init", "lookups", "tokenizer")}
        )
    if settings["before_init"] is not None:
        settings["before_init"](nlp)
    init_vocab(nlp, lookups=settings["lookups"])
    if hasattr(nlp.tokenizer, "initialize"):
        nlp.tokenizer.initialize(list, nlp=nlp, **settings["tokenizer"])
    return nlp
