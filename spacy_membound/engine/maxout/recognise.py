"""Matches MultiHashEmbed >> MaxoutWindowEncoder, or a listener of one."""

from collections.abc import Mapping
from typing import Any

from spacy.attrs import ORTH
from spacy.pipeline import Tok2Vec
from spacy.vectors import Vectors
from spacy.vocab import Vocab
from thinc.api import Model

from ...compat.graph import layer_kind
from ...vectors.disk import DiskVectors
from ..matching import Layers, Unknown, attr_id, find_upstream, unknown_layer
from .block import BlockNodes
from .embedding import EmbeddingNodes
from .encoder import MaxoutEncoder
from .stack import StackNodes


def take_encoder(
    layers: Layers, vocab: Vocab, earlier: Mapping[str, Any]
) -> tuple[MaxoutEncoder, str | None]:
    """The encoder that `layers` start with, and which of the `earlier` components it is."""
    if layers.peek() != "listener":
        return _encoder(layers, vocab), None
    name = find_upstream(layers.take("listener"), earlier, Tok2Vec, "tok2vec")
    return recognise_encoder(earlier[name].model, vocab), name


def recognise_encoder(node: Model, vocab: Vocab) -> MaxoutEncoder:
    """The encoder, and nothing more."""
    layers = Layers(node)
    encoder = _encoder(layers, vocab)
    layers.finish()
    return encoder


def _encoder(layers: Layers, vocab: Vocab) -> MaxoutEncoder:
    static = None
    if layers.peek() == "concatenate":
        both = layers.take("concatenate")
        if [layer_kind(child) for child in both.layers[1:]] != ["staticvectors"]:
            raise unknown_layer(both)
        hashed, static = Layers(both.layers[0]), both.layers[1]
        tables = _tables(hashed)
        hashed.finish()
    else:
        tables = _tables(layers)
    mixer = _block(Layers(layers.take("with_array").layers[0]), window=0)
    layers.take("ragged2list")
    encode = layers.take("with_array")
    stack, blocks = Layers(encode.layers[0]), []
    while stack.rest:
        inner = Layers(stack.take("residual").layers[0])
        window = inner.take("expand_window").attrs["window_size"]
        blocks.append(_block(inner, window=window))
    nodes = StackNodes(EmbeddingNodes(tables, static, mixer, vocab), tuple(blocks))
    if encode.attrs["pad"] < nodes.halo:
        raise Unknown("its encoder pads too little, so each document depends on its neighbours")
    if static is not None:
        _check_vectors(nodes.embedding)
    return MaxoutEncoder(nodes)


def _tables(layers: Layers) -> tuple[tuple[Model, int], ...]:
    columns = layers.take("featureextractor").attrs["columns"]
    layers.take("list2ragged")
    inner = layers.take("with_array").layers[0]
    tables = []
    for child in inner.layers if layer_kind(inner) == "concatenate" else [inner]:
        embed = Layers(child)
        select, table = embed.take("array_getitem"), embed.take("hashembed")
        embed.finish()
        match select.attrs["index"]:
            case (slice(start=0 | None, stop=None, step=None), int(i)) if 0 <= i < len(columns):
                tables.append((table, attr_id(columns[i])))
            case _:
                raise unknown_layer(select)
    return tuple(tables)


def _block(layers: Layers, *, window: int) -> BlockNodes:
    maxout = layers.take("maxout")
    block = BlockNodes(maxout, layers.take("layernorm"), layers.take("dropout"), window)
    layers.finish()
    if not all(maxout.has_dim(name) for name in ("nO", "nP", "nI")):
        raise Unknown("its encoder has a maxout layer whose size isn't set")
    return block


def _check_vectors(embedding: EmbeddingNodes) -> None:
    vectors = embedding.vocab.vectors
    if not isinstance(vectors, Vectors | DiskVectors):
        raise Unknown(f"its static vectors are of a custom class, {type(vectors).__name__}")
    if vectors.mode == "floret" and embedding.vector_attr != ORTH:
        raise Unknown("its floret vectors are looked up by another attribute than ORTH")
