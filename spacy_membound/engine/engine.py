"""Scores and gradients of a text classifier, for any number of documents of any length."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from ..optim.buffers import Array, free_buffers
from ..optim.gradients import Gradients
from ..optim.threads import single_threaded_blas
from ..tokens.document import Tokens
from .branch import Branch
from .costs import Costs, WeightTable
from .dropout import Noise
from .head import Head
from .maxout.encoder import Encoder
from .recognise import ClassifierGraph
from .settings import Settings
from .sizes import PREDICT_GROUP_TILES, TRAIN_GROUP_TILES, count_costs, count_tables, group_docs
from .tiles import split_into_groups


class Engine:
    """Computes what a model computes, from the parameters that it has at each call.
    Get one from `routing.route`.

    Errors, `MemoryError` among them, reach the caller once all threads have stopped. The model
    is then as it was, the engine's buffers are freed, and the `Gradients` must be discarded.
    """

    def __init__(self, graph: ClassifierGraph) -> None:
        self.model = graph.model
        self._graph = graph

    @property
    def attrs(self) -> tuple[int, ...]:
        """The token attributes that the model reads."""
        graph = self._graph
        encoded = () if graph.branch is None else graph.branch.encoder.embedding.attrs
        return tuple(dict.fromkeys(encoded + graph.leaf_attrs))

    def tables(self, n_labels: int, vector_width: int) -> list[WeightTable]:
        """All of the model's weights, those of an encoder that it listens to included."""
        return count_tables(self._current_graph(), n_labels, vector_width)

    def costs(self, n_labels: int, vector_width: int) -> Costs:
        return count_costs(self._current_graph(), n_labels, vector_width)

    def predict(self, docs: Sequence[Tokens], settings: Settings) -> Array:
        """(documents, labels), on the model's device. An empty document pools to zeros."""
        xp = self.model.ops.xp
        scores: Any = None
        with _working():
            graph = self._current_graph()
            for first, head in self._heads(graph, docs, settings):
                Y, _ = head.run(graph.root)
                if scores is None:
                    scores = xp.empty((len(docs), Y.shape[1]), dtype="float32")
                scores[first : first + len(Y)] = Y
        return xp.zeros((0, self._n_labels()), dtype="float32") if scores is None else scores

    def backprop(
        self,
        docs: Sequence[Tokens],
        get_d_scores: Callable[[int, Array], Array],
        *,
        settings: Settings,
        dropout: float,
        seed: int,
        keys: Sequence[int],
        gradients: Gradients,
        train_encoder: bool = True,
    ) -> float:
        """Add the documents' gradients to `gradients`, and return stock's Tok2Vec loss.

        `get_d_scores(first, scores)` gets the scores of consecutive documents from index `first`
        on. Dropout depends on `seed`, a document's key, the layer and the position alone, so
        a batch may be split across calls. Without `train_encoder` the encoder runs as in
        prediction, as a frozen component does, and the loss is zero.
        """
        if len(keys) != len(docs):
            raise ValueError(f"expected a key for each of {len(docs)} documents, got {len(keys)}")

        def make_noise(first: int, stop: int) -> Noise:
            return Noise(dropout, seed, keys[first:stop])

        loss: Any = 0.0
        with _working():
            graph = self._current_graph()
            for first, head in self._heads(graph, docs, settings, make_noise, train_encoder):
                scores, backprop = head.run(graph.root)
                d_scores = get_d_scores(first, scores).astype("float32", copy=False)
                backprop(d_scores, gradients)
                if head.branch is not None:
                    loss = loss + head.branch.loss
        return float(loss)

    def _heads(
        self,
        graph: ClassifierGraph,
        docs: Sequence[Tokens],
        settings: Settings,
        make_noise: Callable[[int, int], Noise] | None = None,
        train_encoder: bool = False,
    ) -> Iterator[tuple[int, Head]]:
        ops, nodes = self.model.ops, graph.branch
        encoder = None
        if nodes is not None:
            encoder = Encoder(nodes.encoder, ops, sum(map(len, docs)), settings)
        if encoder is not None and make_noise is not None and train_encoder:
            encoder.use_dropout(make_noise(0, 0))
        keeps_tiles = make_noise is not None and nodes is not None
        n_tiles = TRAIN_GROUP_TILES if keeps_tiles else PREDICT_GROUP_TILES
        for first, group in split_into_groups(
            docs,
            max_tokens=n_tiles * settings.tile_size,
            max_docs=group_docs(self._n_labels()),
            gap=0 if nodes is None else nodes.encoder.halo,
        ):
            noise = None if make_noise is None else make_noise(first, first + len(group))
            branch = None
            if nodes is not None and encoder is not None:
                branch = Branch(
                    nodes,
                    encoder,
                    group,
                    ops=ops,
                    settings=settings,
                    noise=noise,
                    train=train_encoder,
                )
            yield first, Head(group, branch, noise, ops)

    def _n_labels(self) -> int:
        return self._graph.output.maybe_get_dim("nO") or 0

    def _current_graph(self) -> ClassifierGraph:
        self._graph = self._graph.refreshed()
        return self._graph


@contextmanager
def _working() -> Iterator[None]:
    try:
        with single_threaded_blas():
            yield
    except BaseException:
        free_buffers()
        raise
