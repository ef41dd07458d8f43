"""What each component of a pipeline needs, found without allocating its weights."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from spacy.language import Language
from spacy.pipeline import MultiLabel_TextCategorizer, TextCategorizer, Tok2Vec
from thinc.api import Model

from ..compat.language import shim_parameters
from ..engine.costs import Costs, WeightTable, dense_table
from ..engine.routing import route, tiled_encoder
from ..engine.sizes import encoder_tables
from ..units import count
from .probe import Probe, Weights, probe

# For a model that can't be probed: a little over spaCy's usual encoder.
_UNPROBED = Probe(train_per_token=32_000, predict_per_token=20_000, weights=())
# tracemalloc can't see inside PyTorch. These follow the arithmetic of a base-sized transformer.
_WRAPPED = Probe(train_per_token=600_000, predict_per_token=80_000, weights=())
_REMEDIES = {
    "length": "Lower the bag of words' length, or use init-config --preset linear.",
    "nV": "Lower the embedding's rows or width.",
    None: "Lower the model's width or depth.",
}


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
    # Whether the reader's `long_docs` applies to it. Other components see whole documents.
    reads_pieces: bool = True


def survey_components(
    nlp: Language, config: Mapping[str, Any], labels: tuple[str, ...] | None, vector_width: int
) -> tuple[Component, ...]:
    """The components that have a model. `labels` are the corpus's, or None for prediction."""
    pipes: dict[str, Any] = {
        name: pipe for name, pipe in nlp.pipeline if isinstance(getattr(pipe, "model", None), Model)
    }
    routes = {
        name: found
        for name, pipe in pipes.items()
        if type(pipe) in (TextCategorizer, MultiLabel_TextCategorizer)
        and (found := route(nlp, name)).engine is not None
    }
    encoders = {found.encoder for found in routes.values() if found.encoder}
    training = config.get("training", {})
    trained = set() if labels is None else set(pipes) - set(training.get("frozen_components", ()))
    tiled = set(routes) | encoders
    # One component that the engine can't train takes the whole update down the general path.
    general = bool(trained - tiled or set(training.get("annotating_components", ())) - encoders)
    shared = {
        name: encoder_tables(encoder.nodes, vector_width)
        for name in encoders
        if (encoder := tiled_encoder(nlp, name))
    }
    has_others = any(not isinstance(pipe, TextCategorizer | Tok2Vec) for pipe in pipes.values())
    components = []
    for name, pipe in pipes.items():
        is_classifier = isinstance(pipe, TextCategorizer)
        n_labels = _count_labels(name, pipe, config, labels or ()) if is_classifier else 0
        tables = tuple(shared.get(name, ()))
        component = Component(name, name in trained, n_labels, tables, _allocated_bytes(pipe.model))
        if name in routes and (engine := routes[name].engine):
            # The engine's tables include those of the encoder that it listens to.
            others = shared.get(routes[name].encoder or "", ())
            tables = tuple(t for t in engine.tables(n_labels, vector_width) if t not in others)
            costs = engine.costs(n_labels, vector_width)
            component = replace(component, tables=tables, costs=costs)
        if name not in tiled or (general and name in trained):
            block = config["components"].get(name, {}).get("model")
            probed = _probe(pipe, block, n_labels if is_classifier else None, vector_width)
            component = replace(
                component,
                tables=_tables(probed.weights, component.allocated_bytes, n_labels),
                train_per_token=probed.train_per_token if name in trained else 0,
                predict_per_token=0 if name in tiled else probed.predict_per_token,
                reads_pieces=is_classifier or isinstance(pipe, Tok2Vec),
            )
        if has_others and (encoder := tiled_encoder(nlp, name)):
            # It runs in tiles over whole documents. Its output stays, and its listeners copy it.
            output = 3 * 4 * encoder.nodes.width
            component = replace(component, predict_per_token=output, reads_pieces=False)
        components.append(component)
    return tuple(components)


def _count_labels(
    name: str, pipe: TextCategorizer, config: Mapping[str, Any], labels: tuple[str, ...]
) -> int:
    named = config.get("initialize", {}).get("components", {}).get(name, {}).get("labels")
    return max(len({*pipe.labels, *(named if isinstance(named, list) else labels)}), 1)


def _allocated_bytes(model: Model) -> int:
    own = sum(
        node.get_param(name).nbytes
        for node in model.walk()
        for name in node.param_names
        if node.has_param(name)
    )
    return own + sum(4 * parameter.numel() for parameter in shim_parameters(model))


def _probe(pipe: Any, block: Any, n_labels: int | None, vector_width: int) -> Probe:
    if any(node.shims for node in pipe.model.walk()):
        return _WRAPPED
    if isinstance(pipe, TextCategorizer | Tok2Vec):
        return probe(block, n_labels=n_labels, vector_width=vector_width) or _UNPROBED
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


def _tables(
    weights: tuple[Weights, ...], allocated_bytes: int, n_labels: int
) -> tuple[WeightTable, ...]:
    """Each kind of table by its layer's name, and the other weights together."""
    n_floats = allocated_bytes // 4
    groups: dict[tuple[str, str | None], list[Weights]] = {}
    for part in weights or [Weights("", n_floats, n_floats, None)]:
        name = f"{part.layer} table" if part.rows else "layers"
        if part.rows == "length":
            name = f"bag-of-words table of {count(n_labels, 'label')}"
        groups.setdefault((name, part.rows), []).append(part)
    return tuple(
        replace(
            dense_table(name, sum(part.live for part in parts), _REMEDIES[rows]),
            n_weights=sum(part.size for part in parts),
        )
        for (name, rows), parts in groups.items()
    )
