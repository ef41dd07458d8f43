"""What a pipeline's config says about its corpora, and which components they can train."""

from typing import Any

from spacy.language import Language
from spacy.util import dot_to_object
from thinc.api import Config

from ..errors import ConfigError

READER = "spacy-membound.Corpus.v1"
_CLASSIFIER_OUTPUTS = {"doc.cats", "doc.tensor", "doc._.trf_data"}


def corpus_block(config: Config, role: str) -> dict[str, Any] | None:
    """The config block of the "train" or "dev" corpus, if there is one."""
    name = config.get("training", {}).get(f"{role}_corpus", f"corpora.{role}")
    try:
        block = dot_to_object(config, name)
    except (KeyError, AttributeError):
        return None
    return block if isinstance(block, dict) else None


def reader_block(config: Config, role: str) -> dict[str, Any]:
    """`corpus_block` if it names our reader, or else {}."""
    block = corpus_block(config, role)
    return block if block and block.get("@readers") == READER else {}


def outputs(nlp: Language, name: str) -> set[str]:
    return set(nlp.get_pipe_meta(name).assigns)


def is_classifier_part(nlp: Language, name: str) -> bool:
    """Whether the component is a text classifier, or an encoder that one can listen to."""
    return bool(outputs(nlp, name)) and outputs(nlp, name) <= _CLASSIFIER_OUTPUTS


def check_components(nlp: Language, frozen: list[str]) -> None:
    """Refuse to train a component on annotations that the store doesn't keep."""
    for name, component in nlp.pipeline:
        lacking = outputs(nlp, name) - _CLASSIFIER_OUTPUTS
        if lacking and name not in frozen and getattr(component, "is_trainable", False):
            raise ConfigError(
                f'The component "{name}" learns {", ".join(sorted(lacking))}, '
                f"but {READER} keeps only text and categories.",
                f'Add "{name}" to training.frozen_components, train it in a run of its own, '
                "or read the corpus with spacy.Corpus.v1.",
            )
