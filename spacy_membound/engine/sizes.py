"""Counts the weights and the working memory of a recognised graph, before it is initialised."""

from ..optim.sums import MERGE_VALUES
from ..optim.threads import AHEAD_PER_THREAD
from . import bow
from .branch import BranchNodes
from .costs import Costs, WeightTable, dense_table
from .head import Step
from .layers import PRODUCT_VALUES
from .maxout.encoder import EncoderNodes
from .recognise import ClassifierGraph

# A group is what shares one pass through the per-document layers. Its size is fixed, because
# it decides how sums are rounded. In training, all of its activations are kept or recomputed.
TRAIN_GROUP_TILES = 8
PREDICT_GROUP_TILES = 64
_GROUP_DOCS = 256
_GROUP_SCORES = 2**17


def group_docs(n_labels: int) -> int:
    """The most documents in a group."""
    return max(1, min(_GROUP_DOCS, _GROUP_SCORES // max(n_labels, 1)))


def encoder_tables(encoder: EncoderNodes, vector_width: int) -> list[WeightTable]:
    nodes = [node for node, _ in encoder.embedding.tables]
    hashed = sum(node.get_dim("nV") * node.get_dim("nO") for node in nodes)
    touched = sum(4 * node.get_dim("nO") for node in nodes)
    remedy = "Lower the embedding's rows (embed_size) or its width."
    return [
        WeightTable("embedding tables", hashed, hashed, True, 2 * hashed, remedy, touched),
        dense_table(
            "encoder weights",
            _encoder_weights(encoder, vector_width),
            "Lower the encoder's width, depth or maxout_pieces.",
        ),
    ]


def count_tables(graph: ClassifierGraph, n_labels: int, vector_width: int) -> list[WeightTable]:
    tables = [] if graph.branch is None else encoder_tables(graph.branch.encoder, vector_width)
    for step in graph.root.walk():
        if step.kind == "leaf":
            tables += step.layer.tables(n_labels)
    _, n_weights = _measure(graph.root, 0, n_labels, graph.branch)
    if n_weights:
        remedy = "Use fewer labels, or an architecture other than TextCatEnsemble."
        tables.append(dense_table(f"output layers of {n_labels:,} labels", n_weights, remedy))
    return tables


def count_costs(graph: ClassifierGraph, n_labels: int, vector_width: int) -> Costs:
    width = 0 if graph.branch is None else graph.branch.encoder.width
    # A dozen arrays of scores, or of pooled vectors, for each document of a group.
    fixed = 48 * group_docs(n_labels) * (n_labels + 2 * width) + 4 * PRODUCT_VALUES
    if any(isinstance(step.layer, bow.BagOfWords) for step in graph.root.walk()):
        fixed += bow.WORKSPACE
    if graph.branch is None:
        return Costs(fixed=fixed)
    encoder = graph.branch.encoder
    shapes = [block.shape for block in (encoder.embedding.block, *encoder.layers)]
    pieces, inputs = max(nO * nP for nO, nP, _ in shapes), max(nI for _, _, nI in shapes)
    vectors = 0 if encoder.embedding.static is None else 2 * vector_width
    keys = 8 * width if graph.branch.has_keys else 0
    # Z and the windows; the state, a layer's output and the words; four gathered rows and a sum.
    predict = 4 * (pieces + inputs + shapes[0][2] + 8 * width + vectors + keys) + 200
    weights = 4 * _encoder_weights(encoder, vector_width)
    # A finished tile waits with its embedding gradients. One more is recomputed on each thread.
    waiting = 4 * AHEAD_PER_THREAD * shapes[0][2]
    products = [(nO * nP, nI) for nO, nP, nI in shapes[1:]]
    return Costs(
        train_per_token=predict + encoder.kept_per_token + waiting + 4 * width,
        predict_per_token=predict,
        kept_per_token=encoder.kept_per_token,
        per_thread=AHEAD_PER_THREAD * weights,
        fixed=fixed + weights + 4 * MERGE_VALUES * len(encoder.embedding.tables),
        tile_margin=encoder.margin,
        group_tiles=TRAIN_GROUP_TILES,
        products=tuple(products + [(width, width)] * graph.branch.has_keys),
    )


def _encoder_weights(encoder: EncoderNodes, vector_width: int) -> int:
    shapes = [block.shape for block in (encoder.embedding.block, *encoder.layers)]
    total = sum(nO * nP * (nI + 1) + 2 * nO for nO, nP, nI in shapes)
    if (static := encoder.embedding.static) is not None:
        total += static.get_dim("nO") * (static.maybe_get_dim("nM") or vector_width)
    return total


def _measure(step: Step, nI: int, n_labels: int, branch: BranchNodes | None) -> tuple[int, int]:
    """A step's output width and its weights, leaves and encoder aside. thinc gives a layer
    of unset width that of the labels, except inside a residual."""
    if step.kind == "branch":
        assert branch is not None
        width = branch.encoder.width
        attention = branch.has_attention * width + branch.has_keys * width * (width + 1)
        return width * len(branch.pools), attention
    if step.kind == "chain":
        total = 0
        for child in step.children:
            nI, n_weights = _measure(child, nI, n_labels, branch)
            total += n_weights
        return nI, total
    if step.children:
        unset = nI if step.kind == "residual" else n_labels
        widths, weights = zip(*(_measure(child, nI, unset, branch) for child in step.children))
        return sum(widths) if step.kind == "concatenate" else widths[0], sum(weights)
    nO = step.node.maybe_get_dim("nO") or n_labels
    if step.kind == "leaf":
        return nO, 0
    if step.kind in ("linear", "softmax", "maxout"):
        return nO, nO * (step.node.maybe_get_dim("nP") or 1) * (nI + 1)
    return nI, 2 * nI if step.kind == "layernorm" else 0
