"""What a transformer of a given shape costs. A tile's "tokens" are wordpieces here."""

from ..costs import Costs, WeightTable, dense_table
from .shape import Shape

# In English prose, with a span's special wordpieces and its padding. Only the bytes that are
# worth keeping follow from this: what is really kept is counted.
PIECES_PER_TOKEN = 1.35
_USUAL_SPAN = 160


def transformer_tables(shape: Shape) -> list[WeightTable]:
    remedy = "Use a smaller transformer, such as sentence-transformers/all-MiniLM-L6-v2."
    return [dense_table("transformer weights", shape.n_weights, remedy)]


def transformer_costs(shape: Shape, overlap: float) -> Costs:
    """`overlap` is the number of spans that hold a token."""
    length = min(_USUAL_SPAN, shape.longest)
    width, inner = shape.width, shape.inner
    layer = ((width, width),) * 4 + ((inner, width), (width, inner))
    return Costs(
        train_per_token=shape.graph_room(1) + shape.passing_bytes,
        predict_per_token=shape.passing_bytes,
        kept_per_token=int(shape.kept_bytes(1, length) / length * PIECES_PER_TOKEN * overlap),
        group_tiles=1,
        min_tile=min(shape.longest, 512),
        sequential=True,
        products=layer * round(shape.depth * PIECES_PER_TOKEN * overlap),
    )
