"""Matches a TransformerListener, or a transformer inside the classifier's own model."""

from collections.abc import Mapping
from typing import Any

from spacy.vocab import Vocab
from spacy_transformers import Transformer
from spacy_transformers.annotation_setters import null_annotation_setter
from thinc.api import Model

from ...compat.graph import layer_kind
from ...compat.transformers import span_getter, transformer_layer
from ..matching import Layers, Unknown, find_upstream, unknown_layer
from .encoder import TransformerEncoder
from .spans import DocSpans, SentenceSpans, SpanRule, StridedSpans


def take_encoder(
    layers: Layers, vocab: Vocab, earlier: Mapping[str, Any]
) -> tuple[TransformerEncoder, str | None]:
    """The encoder that `layers` start with, and which of the `earlier` components it is."""
    if transformer_layer(layers.rest[0]) == "listener":
        name = find_upstream(_take(layers, "listener"), earlier, Transformer, "transformer")
        if earlier[name].set_extra_annotations is not null_annotation_setter:
            raise Unknown(f"'{name}' sets extra annotations, which need a Doc")
        model = earlier[name].model
    else:
        name, model = None, _take(layers, "transformer_model")
        _take(layers, "split_trf")
    if transformer_layer(model) != "transformer_model":
        raise unknown_layer(model)
    to_arrays = _take(layers, "trfs2arrays")
    pooling = layer_kind(to_arrays.layers[0])
    if pooling not in ("reduce_mean", "reduce_sum"):
        raise Unknown("it pools a token's wordpieces by neither reduce_mean nor reduce_sum")
    averages, grad_factor = pooling == "reduce_mean", to_arrays.attrs["grad_factor"]
    return TransformerEncoder(model, span_rule(model), averages, grad_factor), name


def span_rule(transformer: Model) -> SpanRule:
    """Raises `Unknown` for a span getter that needs a `Doc`."""
    name, options = span_getter(transformer)
    if name == "get_doc_spans":
        return DocSpans()
    if name == "get_sent_spans":
        return SentenceSpans()
    if name != "get_strided_spans":
        raise Unknown("its transformer has a span getter of its own")
    if not 0 < options["stride"] <= options["window"]:
        raise Unknown("its transformer's stride is larger than its window")
    return StridedSpans(options["window"], options["stride"])


def _take(layers: Layers, kind: str) -> Model:
    if not layers.rest:
        raise Unknown(f"the engine expects a {kind} layer where the model has none")
    if transformer_layer(layers.rest[0]) != kind:
        raise unknown_layer(layers.rest[0])
    return layers.rest.pop(0)
