"""A transformer's dimensions, from its config alone, and the memory that follows from them."""

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import srsly
import torch
from thinc.api import Model, Shim

from ...compat.torch_internals import module_of, uses_autocast
from ...compat.transformers import hub_options, shim_of
from ...errors import ConfigError
from .kernels import KEPT_ATTENTION

# The longest span that is planned for, in wordpieces, unless the model's limit is lower or the
# window is larger.
USUAL_LIMIT = 512
# Holes in the heap between the activations, and the small arrays among them.
_HEAP_OVERHEAD = 1.08


@dataclass(frozen=True)
class Shape:
    n_weights: int
    n_words: int
    width: int
    depth: int
    heads: int
    # The feed-forward layer's width.
    inner: int
    # The most wordpieces in a span.
    limit: int
    # Whether its attention is one call of PyTorch's, which keeps less than a model's own code.
    fused_attention: bool
    # Under mixed precision, each batch's graph holds a copy of the matrices in 16 bits.
    copied_bytes: int = 0

    def piece_bytes(self, length: int) -> int:
        """The activations of one wordpiece, in a span of `length`."""
        scores = self.heads * length
        if self.fused_attention:
            layer = 8 * self.width + 2 * self.inner + (scores if length <= KEPT_ATTENTION else 0)
        else:
            layer = 12 * self.width + 2 * self.inner + 3 * scores
        return int(4 * _HEAP_OVERHEAD * (self.depth * layer + 2 * self.width))

    def most_piece_bytes(self, longest: int = USUAL_LIMIT) -> int:
        return max(self.piece_bytes(min(n, self.limit)) for n in (KEPT_ATTENTION, longest))

    def kept_bytes(self, n_spans: int, length: int, graph: bool = True) -> int:
        """What a padded batch holds until its backward pass. Without `graph`, only its output."""
        if not graph:
            return 4 * n_spans * length * self.width
        return n_spans * length * self.piece_bytes(length) + self.copied_bytes

    def graph_room(self, tile_size: int) -> int:
        """For the activations of two chunks, which the backward pass holds at once."""
        return 2 * (tile_size * self.most_piece_bytes() + self.copied_bytes)


def shape_of(transformer: Model) -> Shape:
    """Before `initialize` this reads Hugging Face's config, and allocates no weights."""
    shim = shim_of(transformer)
    if module_of(shim) is not None:
        return loaded_shape(shim)
    options = srsly.json_dumps(hub_options(transformer)[1], sort_keys=True)
    return _in_precision(_from_hub(str(transformer.attrs["name"]), options), shim)


def loaded_shape(shim: Shim) -> Shape:
    return _in_precision(_measure(module_of(shim)), shim)


def _in_precision(shape: Shape, shim: Shim) -> Shape:
    if not uses_autocast(shim):
        return shape
    return replace(shape, copied_bytes=2 * max(shape.n_weights - shape.n_words * shape.width, 0))


@lru_cache(maxsize=8)
def _from_hub(name: str, options: str) -> Shape:
    from transformers import AutoConfig, AutoModel

    settings = {"trust_remote_code": False, **srsly.json_loads(options)}
    try:
        config = AutoConfig.from_pretrained(name, **settings)
        with torch.device("meta"):
            module = AutoModel.from_config(config, trust_remote_code=settings["trust_remote_code"])
    except (OSError, ValueError) as error:
        raise ConfigError(
            f'The transformer "{name}" can\'t be read: {str(error).splitlines()[0]}',
            "Give the name of a model on the Hugging Face Hub, or a folder that save_pretrained "
            "wrote. The first use of a name needs a connection.",
        ) from error
    return _measure(module)


def _measure(module: Any) -> Shape:
    config = module.config

    def first(*names: str, default: int) -> int:
        values = (getattr(config, name, None) for name in names)
        return next((value for value in values if isinstance(value, int) and value > 0), default)

    width = config.hidden_size
    return Shape(
        n_weights=sum(parameter.numel() for parameter in module.parameters()),
        n_words=first("vocab_size", default=0),
        width=width,
        depth=first("num_hidden_layers", default=12),
        heads=first("num_attention_heads", default=12),
        inner=first("intermediate_size", "hidden_dim", "d_inner", "d_ff", default=4 * width),
        limit=first("max_position_embeddings", default=USUAL_LIMIT),
        fused_attention=getattr(config, "_attn_implementation", None) == "sdpa",
    )
