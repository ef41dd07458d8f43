"""A ready config: a preset's model and training, with our reader, budget and logger."""

from typing import Any

from spacy.util import get_lang_class, load_config_from_str
from thinc.api import Config

from ..corpus.long_docs import LongDocs
from ..corpus.roles import READER
from ..errors import ConfigError
from ..pipeline.budget_block import ensure_bounded
from .files import LOGGER, fill_defaults
from .presets import preset_config


def build_config(
    preset: str,
    *,
    lang: str = "en",
    multilabel: bool = False,
    max_memory: str = "auto",
    holdout: float = 0.0,
    **reader_options: Any,
) -> Config:
    """With `holdout`, both corpora come from `paths.train`. Options that are None are left out."""
    try:
        get_lang_class(lang)
    except ImportError as error:
        raise ConfigError(
            f'spaCy has no language "{lang}".', 'Give a code such as "en", or "xx" for any.'
        ) from error
    if not 0 <= holdout < 1:
        raise ConfigError(f"--holdout is {holdout}.", "Give a share below 1, such as 0.2.")
    options = {key: value for key, value in reader_options.items() if value is not None}
    LongDocs.from_block(options)
    text = preset_config(preset, lang=lang, multilabel=multilabel)
    config = ensure_bounded(fill_defaults(load_config_from_str(text)), max_memory)
    for role in ("train", "dev"):
        block = {"@readers": READER, "path": f"${{paths.{role}}}", "long_docs": "whole", **options}
        if holdout:
            block.update(path="${paths.train}", holdout=holdout, split=role)
        config["corpora"][role] = block
    config["training"]["logger"] = {"@loggers": LOGGER}
    return config
