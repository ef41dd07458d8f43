"""What a transformer of a given shape costs. A tile's "tokens" are wordpieces here."""

import math

from ..costs import Costs, WeightTable, dense_table
from .shape import USUAL_LIMIT, Shape
from .spans import SpanRule

# In English prose, with a span's special wordpieces and its padding. It decides how much room
# is worth having for activations. What is really kept is counted in wordpieces.
PIECES_PER_TOKEN = 1.2
_USUAL_SPAN = 128


def transformer_tables(shape: Shape) -> list[WeightTable]:
    remedy = "Use a smaller transformer, such as sentence-transformers/all-MiniLM-L6-v2."
    return [dense_table("transformer weights", shape.n_weights, remedy)]


def transformer_costs(shape: Shape, rule: SpanRule) -> Costs:
    width, inner = shape.width, shape.inner
    usual = min(int((rule.window or _USUAL_SPAN) * PIECES_PER_TOKEN) + 2, shape.limit)
    longest = min(max(USUAL_LIMIT, 2 * rule.window), shape.limit)
    # The temporaries of one layer.
    passing = 4 * (6 * width + 2 * inner + 2 * shape.heads * longest)
    # Where more than two spans hold a token, a chunk waits for more than the next one.
    waiting = max(math.ceil(rule.overlap) - 2, 0) * usual * shape.piece_bytes(usual)
    layer = ((width, width),) * 4 + ((inner, width), (width, inner))
    return Costs(
        train_per_token=2 * shape.most_piece_bytes(longest) + passing + waiting // longest,
        predict_per_token=passing,
        kept_per_token=int(shape.piece_bytes(usual) * PIECES_PER_TOKEN * rule.overlap),
        fixed=2 * shape.copied_bytes,
        group_tiles=1,
        min_tile=longest,
        sequential=True,
        products=layer * round(shape.depth * PIECES_PER_TOKEN * rule.overlap),
    )
