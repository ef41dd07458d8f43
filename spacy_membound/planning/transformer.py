"""What a component's transformer needs, from Hugging Face's config and without its weights."""

from dataclasses import dataclass

from thinc.api import Model

from ..compat.transformers import has_weights, shim_of, transformer_nodes
from ..engine.costs import Costs, WeightTable
from ..engine.matching import Unknown
from ..units import MiB

# Kernels and buffers that PyTorch first touches when it runs.
_KERNEL_BYTES = 40 * MiB
# The tokenizer's vocabulary, with the copies that loading and saving it make.
_BYTES_PER_WORD = 800
# Stock's wordpiece strings, offsets and alignment.
_ALIGNMENT_BYTES = 1500
# Copies of a wordpiece's vector on the general path: stock pads it, gathers it for each token
# and joins the documents, and does the same again for the gradient.
_PREDICT_COPIES, _TRAIN_COPIES = 3.2, 7.5


@dataclass(frozen=True)
class TransformerNeeds:
    tables: tuple[WeightTable, ...]
    # Of its spans, whether the engine runs it or not.
    costs: Costs
    width: int
    # On the general path, the bytes that stay for each token of the documents.
    train_per_token: int
    predict_per_token: int
    # Host memory that is not resident yet.
    library_bytes: int


def transformer_needs(model: Model) -> TransformerNeeds | None:
    """None, with nothing imported, unless the model holds a transformer."""
    nodes = transformer_nodes(model)
    if not nodes:
        return None
    from ..engine.transformer.costs import PIECES_PER_TOKEN, transformer_costs, transformer_tables
    from ..engine.transformer.recognise import span_rule
    from ..engine.transformer.shape import shape_of
    from ..engine.transformer.spans import StridedSpans

    node = max(nodes, key=lambda node: shape_of(node).n_weights)
    shape = shape_of(node)
    try:
        rule = span_rule(node)
    except Unknown:
        rule = StridedSpans(window=128, stride=96)
    pieces = len(nodes) * PIECES_PER_TOKEN * rule.overlap
    unloaded = [shape_of(node) for node in nodes if not has_weights(shim_of(node))]
    return TransformerNeeds(
        tables=tuple(table for node in nodes for table in transformer_tables(shape_of(node))),
        costs=transformer_costs(shape, rule),
        width=shape.width,
        train_per_token=int(pieces * (4 * shape.width * _TRAIN_COPIES + _ALIGNMENT_BYTES)),
        predict_per_token=int(pieces * (4 * shape.width * _PREDICT_COPIES + _ALIGNMENT_BYTES)),
        library_bytes=_KERNEL_BYTES + _BYTES_PER_WORD * sum(shape.n_words for shape in unloaded),
    )
