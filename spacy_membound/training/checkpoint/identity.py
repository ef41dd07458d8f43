"""What must stay the same for a run to be resumed: its settings and its data."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from spacy.language import Language
from spacy.util import dot_to_object, resolve_dot_names
from thinc.api import Config

from ...corpus.reader import Corpus
from ...errors import ConfigError, DataError
from ...pipeline.budget_block import CALLBACK
from ...units import MiB, count

START_OVER = "or start over with --overwrite."
_ROLES = {"train": "training", "dev": "dev"}
_LISTED = 8
# They decide when to stop, what to show and how memory is used, but no update.
_FREE = {
    "nlp": ("batch_size",),
    "training": (
        *("max_steps", "max_epochs", "patience", "eval_frequency"),
        *("logger", "gpu_allocator", "train_corpus", "dev_corpus"),
    ),
    "components": (),
    "initialize": (),
}
# Data may move: it is known by its content.
_FREE_IN_READER = ("path", "subset", "cache_dir")

Settings = dict[str, Any]


def fixed_settings(nlp: Language) -> Settings:
    """{dotted name: value} of the settings that decide the weights."""
    config = nlp.config.interpolate()
    sections = {name: _without(config[name], free) for name, free in _FREE.items()}
    for slot, block in sections["nlp"].items():
        if isinstance(block, dict) and block.get("@callbacks") == CALLBACK:
            sections["nlp"][slot] = None
    for role in _ROLES:
        sections[f"corpora.{role}"] = _without(_reader(config, role), _FREE_IN_READER)
    # spaCy orders a streamed corpus in another way.
    sections["training"]["max_epochs"] = -1 if config["training"]["max_epochs"] < 0 else "0 or more"
    settings = {".".join(path): value for path, value in _leaves(sections)}
    return json.loads(json.dumps(settings, default=str))


def check_settings(then: Settings, now: Settings, folder: Path) -> None:
    changed = [name for name in {**then, **now} if then.get(name) != now.get(name)]
    if not changed:
        return
    lines = [
        f"{name} was {_show(then.get(name))}, and is now {_show(now.get(name))}."
        for name in changed[:_LISTED]
    ]
    if len(changed) > _LISTED:
        lines.append(f"And {len(changed) - _LISTED} more.")
    raise ConfigError(
        f"Can't resume {folder}: {count(len(changed), 'setting')} changed.",
        "\n".join([*lines, f"Go back to what the run began with, {START_OVER}"]),
    )


def component_settings(nlp: Language) -> dict[tuple[str, ...], Any]:
    return dict(_leaves(nlp.config.interpolate()["components"]))


def chosen_settings(before: Mapping[tuple[str, ...], Any], nlp: Language) -> list[list[Any]]:
    """[path, value] of each component setting that initialization chose, to fit the budget."""
    after = component_settings(nlp)
    return [[path, value] for path, value in after.items() if before.get(path) != value]


def with_chosen(config: Config, chosen: list[list[Any]]) -> Config:
    """A copy of `config` that leaves none of those choices open."""
    config = config.copy()
    for (*parents, name), value in chosen:
        block = config["components"]
        for parent in parents:
            block = block.setdefault(parent, {})
        block[name] = value
    return config


def describe_data(nlp: Language) -> dict[str, dict[str, Any]]:
    """Each corpus's source, a fingerprint of it, and its size in words."""
    config = nlp.config.interpolate()
    readers = resolve_dot_names(config, [config["training"][f"{role}_corpus"] for role in _ROLES])
    data = {}
    for role, reader in zip(_ROLES, readers):
        source = _reader(config, role).get("path")
        if isinstance(reader, Corpus):
            view = replace(reader, augmenter=None).view(nlp)
            stats = view.stats()
            fingerprint = view.fingerprint
            size = f"{count(stats.n_docs, 'document')} and {count(stats.n_tokens, 'token')}"
        else:
            fingerprint, size = _hash_files(source)
        data[role] = {"source": str(source), "fingerprint": fingerprint, "size": size}
    return data


def changed_data(then: Mapping[str, Any], now: Mapping[str, Any]) -> list[str]:
    return [role for role in _ROLES if then[role]["fingerprint"] != now[role]["fingerprint"]]


def check_data(then: Mapping[str, Any], now: Mapping[str, Any], folder: Path) -> None:
    for role in changed_data(then, now):
        old, new = then[role], now[role]
        difference = (
            f"It had {old['size']}, and now has {new['size']}."
            if old["size"] != new["size"]
            else f"It still has {new['size']}, but other text, labels, order or tokens."
        )
        raise DataError(
            f"Can't resume {folder}: the {_ROLES[role]} data, {new['source']}, has changed.",
            f"{difference}\nRestore the data that the run began with, {START_OVER}",
        )


def _reader(config: Config, role: str) -> dict[str, Any]:
    name = config["training"][f"{role}_corpus"]
    try:
        return dict(dot_to_object(config, name))
    except (KeyError, AttributeError, TypeError, ValueError):
        raise ConfigError(
            f"training.{role}_corpus is {name!r}, which is not a block of the config.",
            f'Set it to "corpora.{role}", and add that block.',
        ) from None


def _hash_files(source: Any) -> tuple[str, str]:
    """Of another reader, only the files at its `path` can be checked."""
    digest, n_bytes = hashlib.sha256(), 0
    if isinstance(source, str | Path):
        root = Path(source)
        for path in [root, *sorted(root.rglob("*"))] if root.is_dir() else [root]:
            hidden = any(part.startswith(".") for part in path.relative_to(root).parts)
            if path.is_file() and not hidden:
                with path.open("rb") as file:
                    while piece := file.read(MiB):
                        digest.update(piece)
                        n_bytes += len(piece)
    return digest.hexdigest(), count(n_bytes, "byte")


def _without(block: Mapping[str, Any], names: tuple[str, ...]) -> dict[str, Any]:
    return {name: value for name, value in block.items() if name not in names}


def _leaves(block: Mapping[str, Any], path: tuple[str, ...] = ()) -> Iterator[tuple[Any, Any]]:
    for name, value in block.items():
        if isinstance(value, dict):
            yield from _leaves(value, (*path, name))
        else:
            yield (*path, name), value


def _show(value: Any) -> str:
    text = "not set" if value is None else json.dumps(value, ensure_ascii=False)
    return text if len(text) <= 60 else f"{text[:57]}..."
