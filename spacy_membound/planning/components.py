"""What each component of a pipeline needs on its route, found without allocating its weights."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from spacy.pipeline import TextCategorizer
from thinc.api import Model

from ..engine.costs import Costs, WeightTable
from .probe import Probe, probe
from .route import Route, Training
from .weights import allocated_bytes, declared_weights, group_weights

# For a model that can't be probed: a little over spaCy's usual encoder.
_UNPROBED = Probe(train_per_token=32_000, predict_per_token=20_000, weights=())
# tracemalloc can't see inside PyTorch. These follow the arithmetic of a base-sized transformer.
_WRAPPED = Probe(train_per_token=600_000, predict_per_token=80_000, weights=())


@dataclass(frozen=True)
class Component:
    """`costs` is None unless the engine computes it. The bytes per token are those of the
    general path, and zero where that isn't taken."""

    name: str
    trained: bool
    n_labels: int
    tables: tuple[WeightTable, ...]
    # The weights that it has already.
    allocated_bytes: int
    costs: Costs | None = None
    train_per_token: int = 0
    predict_per_token: int = 0
    # Whether the reader's `long_docs` applies to it.
    reads_pieces: bool = True
    # Whether it is neither a classifier nor an encoder.
    is_other: bool = False
    # For a transformer: the costs of its spans where the engine doesn't run it, and what
    # loading it adds beside its weights.
    spans: Costs | None = None
    library_bytes: int = 0


def survey_components(
    route: Route,
    training: Training | None,
    config: Mapping[str, Any],
    *,
    predicting: set[str],
    labels: tuple[str, ...],
    vector_width: int,
) -> tuple[Component, ...]:
    """The components that have a model. `training` is None for prediction alone, `predicting`
    names those that run when documents are scored, and `labels` are the corpus's."""
    trained = set(training.trained) if training else set()
    general = training is not None and training.obstacle is not None
    fused = {way.encoder: way.engine for way in route.classifiers.values() if way.engine}
    components = []
    for name, pipe in route.pipes.items():
        if not isinstance(getattr(pipe, "model", None), Model):
            continue
        way = route.classifiers.get(name)
        n_labels = _count_labels(name, pipe, config, labels) if way else 0
        part = Component(name, name in trained, n_labels, (), allocated_bytes(pipe.model))
        if way and way.engine:
            tables = way.engine.tables(n_labels, vector_width)
            if way.encoder and way.engine.encoder:
                # The component that it listens to answers for those.
                shared = way.engine.encoder.tables(vector_width)
                tables = [table for table in tables if table not in shared]
            costs = way.engine.costs(n_labels, vector_width)
            part = replace(part, tables=tuple(tables), costs=costs)
        tiled = route.tiled_encoder(name)
        encoder = tiled.encoder if tiled else fused[name].encoder if name in fused else None
        if encoder is not None:
            part = replace(part, tables=tuple(encoder.tables(vector_width)))
        known = part.costs is not None or name in fused
        if (general and part.trained) or not (known or tiled):
            block = config["components"].get(name, {}).get("model")
            probed = _probe(route, name, block, n_labels, vector_width)
            part = replace(
                part,
                tables=group_weights(probed.weights or declared_weights(pipe.model), n_labels),
                train_per_token=probed.train_per_token * part.trained,
                predict_per_token=0 if known else probed.predict_per_token,
                reads_pieces=name not in route.others,
                is_other=name in route.others,
            )
        if tiled and not (known and _alone(route, name, predicting)):
            # It runs in tiles over whole documents. Its output stays, and its listeners copy it.
            output = 3 * 4 * tiled.encoder.width
            part = replace(part, predict_per_token=output, reads_pieces=False)
        if name not in predicting:
            part = replace(part, predict_per_token=0)
        components.append(part)
    return tuple(components)


def _alone(route: Route, encoder: str, predicting: set[str]) -> bool:
    """Whether nothing but the engine reads the encoder's output."""
    return not any(
        name in predicting and not (name in route.classifiers and route.classifiers[name].engine)
        for name in route.listeners(encoder)
    )


def _count_labels(
    name: str, pipe: TextCategorizer, config: Mapping[str, Any], labels: tuple[str, ...]
) -> int:
    named = config.get("initialize", {}).get("components", {}).get(name, {}).get("labels")
    return max(len({*pipe.labels, *(named if isinstance(named, list) else labels)}), 1)


def _probe(route: Route, name: str, block: Any, n_labels: int, vector_width: int) -> Probe:
    pipe = route.pipes[name]
    if any(node.shims for node in pipe.model.walk()):
        return _WRAPPED
    if name not in route.others:
        return probe(block, n_labels=n_labels or None, vector_width=vector_width) or _UNPROBED
    # A tagger or a parser needs annotations to initialise, but its encoder runs by itself.
    inner = block and block.get("tok2vec")
    encoder = inner and probe(inner, n_labels=None, vector_width=vector_width)
    if not encoder:
        return _UNPROBED
    # A parser computes its hidden layer once for each role that a token can have in a state.
    roles = (3 if block.get("state_type") == "ner" else 8) + 5 * block.get("extra_state_tokens", 0)
    hidden = roles * block.get("hidden_width", 0) * block.get("maxout_pieces", 1)
    head = 8 * (hidden + len(getattr(pipe, "labels", ())))
    return Probe(encoder.train_per_token + 2 * head, max(encoder.predict_per_token, head), ())
