"""A transformer's dimensions, from its config alone, and the memory that follows from them."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import srsly
import torch
from thinc.api import Model

from ...compat.torch_internals import module_of
from ...compat.transformers import hub_options, shim_of
from ...errors import ConfigError
from .kernels import KEPT_ATTENTION

# Where a config gives no limit.
_USUAL_LONGEST = 512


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
    longest: int
    # Whether its attention is one call of PyTorch's, which keeps less than a model's own code.
    fused_attention: bool

    def kept_bytes(self, n_spans: int, length: int, graph: bool = True) -> int:
        """What a padded batch holds until its backward pass. Without `graph`, only its output."""
        if not graph:
            return 4 * n_spans * length * self.width
        scores = self.heads * length
        if self.fused_attention:
            layer = 8 * self.width + 2 * self.inner + (scores if length <= KEPT_ATTENTION else 0)
        else:
            layer = 12 * self.width + 2 * self.inner + 3 * scores
        return 4 * n_spans * length * (self.depth * layer + 2 * self.width)

    def graph_room(self, tile_size: int) -> int:
        """For the activations of two chunks, which the backward pass holds at once."""
        lengths = (min(KEPT_ATTENTION, self.longest), self.longest)
        per_piece = max(self.kept_bytes(1, length) // length for length in lengths)
        return 2 * tile_size * per_piece

    @property
    def passing_bytes(self) -> int:
        """The temporaries of one layer, for each wordpiece of a batch."""
        return 4 * (6 * self.width + 2 * self.inner + 2 * self.heads * self.longest)


def shape_of(transformer: Model) -> Shape:
    """Before `initialize` this reads Hugging Face's config, and allocates no weights."""
    if (module := module_of(shim_of(transformer))) is not None:
        return measure_module(module)
    options = srsly.json_dumps(hub_options(transformer)[1], sort_keys=True)
    return _from_hub(str(transformer.attrs["name"]), options)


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
    return measure_module(module)


def measure_module(module: Any) -> Shape:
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
        longest=first("max_position_embeddings", default=_USUAL_LONGEST),
        fused_attention=getattr(config, "_attn_implementation", None) == "sdpa",
    )
