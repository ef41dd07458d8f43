"""Changing where a config's dev data comes from."""

from typing import Any

from spacy.util import dot_to_object
from thinc.api import Config


def has_holdout(config: Config) -> bool:
    return bool(_readers(config.interpolate())[1].get("holdout"))


def with_dev(config: Config, path: str | None) -> Config:
    """A copy of `config` that holds nothing out, and has the dev data at `path`, or none."""
    config = config.copy()
    train, dev = _readers(config)
    # The config is saved with the model, and --paths.dev must still work on that copy.
    config.setdefault("paths", {})["dev"] = path
    dev["path"] = path if config.is_interpolated else "${paths.dev}"
    for block in (train, dev):
        if block.get("holdout"):
            block.update(holdout=0.0, split=None)
    return config


def _readers(config: Config) -> list[dict[str, Any]]:
    training = config.get("training", {})
    names = (training.get(f"{role}_corpus", f"corpora.{role}") for role in ("train", "dev"))
    return [dot_to_object(config, name) for name in names]
