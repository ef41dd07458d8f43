"""Matches a thinc graph against what the engine can compute, layer by layer and strictly.

Nothing here needs the weights, so it works on a model that has not been initialised.
"""

from functools import partial

from spacy.attrs import intify_attr
from spacy.vocab import Vocab
from thinc.api import Model

from ..compat.graph import layer_kind
from .attention import AttentionPool
from .bow import BagOfWords
from .branch import BranchNodes, PoolMaker
from .head import Step
from .layers import ACTIVATIONS, WEIGHTED
from .maxout.block import BlockNodes
from .maxout.embedding import EmbeddingNodes
from .maxout.encoder import EncoderNodes
from .pooling import WEIGHTS, MaxPool, WeightedPool


class Unknown(Exception):
    """The graph is not one that the engine computes. The message says why, for a user."""


def flatten(node: Model) -> list[Model]:
    """The layers that a node runs one after another, without the wrappers around them."""
    if "array_layer" not in node.attrs:
        kind = layer_kind(node)
        if kind in ("chain", "resizable"):
            return [inner for child in node.layers for inner in flatten(child)]
        if kind == "noop":
            return []
    return [node]


class _Layers:
    """A sequence of layers, consumed from the front."""

    def __init__(self, node: Model) -> None:
        self.rest = flatten(node)

    def peek(self) -> str | None:
        return layer_kind(self.rest[0]) if self.rest else None

    def take(self, *kinds: str) -> Model:
        if not self.rest:
            raise Unknown(f"the engine expects a {kinds[0]} layer where the model has none")
        if self.peek() not in kinds:
            raise _unknown(self.rest[0])
        return self.rest.pop(0)

    def finish(self) -> None:
        if self.rest:
            raise _unknown(self.rest[0])


def _unknown(node: Model) -> Unknown:
    name = node.name if len(node.name) <= 60 else node.name[:57] + "..."
    return Unknown(f"the engine can't tile the layer '{name}' where this model has it")


def recognise_encoder(node: Model, vocab: Vocab) -> EncoderNodes:
    """MultiHashEmbed >> MaxoutWindowEncoder, and nothing more."""
    layers = _Layers(node)
    encoder = _encoder(layers, vocab)
    layers.finish()
    return encoder


def _encoder(layers: _Layers, vocab: Vocab) -> EncoderNodes:
    static = None
    if layers.peek() == "concatenate":
        both = layers.take("concatenate")
        if [layer_kind(child) for child in both.layers[1:]] != ["staticvectors"]:
            raise _unknown(both)
        hashed, static = _Layers(both.layers[0]), both.layers[1]
        tables = _tables(hashed)
        hashed.finish()
    else:
        tables = _tables(layers)
    mixer = _block(_Layers(layers.take("with_array").layers[0]), window=0)
    layers.take("ragged2list")
    encode = layers.take("with_array")
    stack, blocks = _Layers(encode.layers[0]), []
    while stack.rest:
        inner = _Layers(stack.take("residual").layers[0])
        window = inner.take("expand_window").attrs["window_size"]
        blocks.append(_block(inner, window=window))
    encoder = EncoderNodes(EmbeddingNodes(tables, static, mixer, vocab), tuple(blocks))
    if encode.attrs["pad"] < encoder.halo:
        raise Unknown("its encoder pads too little, so each document depends on its neighbours")
    return encoder


def _tables(layers: _Layers) -> tuple[tuple[Model, int], ...]:
    columns = layers.take("featureextractor").attrs["columns"]
    layers.take("list2ragged")
    inner = layers.take("with_array").layers[0]
    tables = []
    for child in inner.layers if layer_kind(inner) == "concatenate" else [inner]:
        embed = _Layers(child)
        select, table = embed.take("array_getitem"), embed.take("hashembed")
        embed.finish()
        match select.attrs["index"]:
            case (slice(start=0 | None, stop=None, step=None), int(i)) if 0 <= i < len(columns):
                tables.append((table, _attr(columns[i])))
            case _:
                raise _unknown(select)
    return tuple(tables)


def _attr(name: str | int) -> int:
    attr = intify_attr(name)
    if attr is None:
        raise Unknown(f"it reads the unknown token attribute '{name}'")
    return int(attr)


def _block(layers: _Layers, *, window: int) -> BlockNodes:
    maxout = layers.take("maxout")
    block = BlockNodes(maxout, layers.take("layernorm"), layers.take("dropout"), window)
    layers.finish()
    if not all(maxout.has_dim(name) for name in ("nO", "nP", "nI")):
        raise Unknown("its encoder has a maxout layer whose size isn't set")
    return block


class ClassifierGraph:
    """A text classifier's graph: `root` is the per-document part, above at most one `branch`.
    `upstream` is the model that its listener, if it has one, listens to."""

    def __init__(self, model: Model, vocab: Vocab, upstream: Model | None) -> None:
        self.model, self.vocab, self.upstream = model, vocab, upstream
        self.branch: BranchNodes | None = None
        self.root = self._from_documents(model)
        steps = self.root.walk()
        # The layer that knows the number of labels. A wrapper's goes stale when one is added.
        sized = [s.node for s in steps if s.kind in ("leaf", "linear", "softmax", "maxout")]
        self.output = sized[-1] if sized else model
        leaves = [step.layer for step in steps if step.kind == "leaf"]
        self.leaf_attrs = tuple(attr for leaf in leaves for attr in leaf.attrs)
        wrappers = [node for node in model.walk() if layer_kind(node) == "resizable"]
        self._resizable = [(node, node.layers[0]) for node in wrappers]

    def refreshed(self) -> "ClassifierGraph":
        """This graph, or a new one if adding a label has replaced an output layer."""
        if all(node.layers[0] is layer for node, layer in self._resizable):
            return self
        return ClassifierGraph(self.model, self.vocab, self.upstream)

    def _from_documents(self, node: Model) -> Step:
        layers = _Layers(node)
        if not layers.rest:
            raise _unknown(node)
        kind, first = layers.peek(), layers.rest[0]
        if "array_layer" in first.attrs:
            source = Step("leaf", layers.rest.pop(0), layer=first.attrs["array_layer"])
        elif kind == "with_cpu":
            source = _bag_of_words(layers.take(kind))
        elif kind in ("concatenate", "add") and "ragged2list" not in map(layer_kind, layers.rest):
            source = Step(kind, first, tuple(map(self._from_documents, layers.take(kind).layers)))
        else:
            if self.branch is not None:
                raise Unknown("it has more than one encoder")
            if kind == "listener" and self.upstream is not None:
                layers.take(kind)
                encoder = recognise_encoder(self.upstream, self.vocab)
            else:
                encoder = _encoder(layers, self.vocab)
            layers.take("list2ragged")
            self.branch = _branch(encoder, layers)
            source = Step("branch", first)
        return Step("chain", node, (source, *map(_from_array, layers.rest)))


def _bag_of_words(node: Model) -> Step:
    layers = _Layers(node.layers[0])
    extract, linear = layers.take("extract_ngrams"), layers.take("sparselinear")
    layers.finish()
    bag = BagOfWords(
        _attr(extract.attrs["attr"]),
        ngram_size=extract.attrs["ngram_size"],
        length=linear.get_dim("length"),
        overlapping=linear.attrs["v1_indexing"],
    )
    return Step("leaf", linear, layer=bag)


def _branch(encoder: EncoderNodes, layers: _Layers) -> BranchNodes:
    if layers.peek() in ("parametricattention", "parametricattention_v2"):
        node, gelu = layers.rest.pop(0), None
        if node.has_ref("key_transform"):
            transform = _Layers(node.get_ref("key_transform"))
            gelu = transform.take("gelu") if transform.rest else None
            transform.finish()
        layers.take("reduce_sum")
        attention = partial(AttentionPool, node, gelu)
        return BranchNodes(encoder, (attention,), has_attention=True, has_keys=gelu is not None)
    first = layers.take("reduce_max", "concatenate", *WEIGHTS)
    pools: list[PoolMaker] = []
    for node in first.layers or [first]:
        kind = layer_kind(node)
        if kind == "reduce_max":
            pools.append(MaxPool)
        elif kind in WEIGHTS:
            pools.append(partial(WeightedPool, kind))
        else:
            raise _unknown(node)
    return BranchNodes(encoder, tuple(pools))


def _from_array(node: Model) -> Step:
    kind = layer_kind(node)
    if node.attrs.get("rowwise") and not any(n.param_names or n.shims for n in node.walk()):
        return Step("rowwise", node)
    if kind in ("chain", "resizable", "noop"):
        return Step("chain", node, tuple(map(_from_array, flatten(node))))
    if kind in ("residual", "concatenate", "add"):
        return Step(kind, node, tuple(map(_from_array, node.layers)))
    if kind == "with_cpu" and layer_kind(node.layers[0]) in ACTIVATIONS:
        return _from_array(node.layers[0])
    if kind == "softmax" and (
        node.attrs["softmax_temperature"] != 1 or not node.attrs["softmax_normalize"]
    ):
        raise Unknown("its softmax has a temperature, or doesn't normalise")
    if kind in WEIGHTED or kind in ACTIVATIONS or kind == "dropout":
        return Step(kind, node)
    raise _unknown(node)
