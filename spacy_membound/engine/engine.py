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
from .encoder import Encoder, Job
from .head import Head
from .recognise import ClassifierGraph
from .settings import Settings
from .sizes import count_costs, count_tables, group_docs

# Without an encoder, a group's tokens are limited by this many tiles.
_GROUP_TILES = 64


class Engine:
    """Computes what a model computes, from the parameters that it has at each call.
    Get one from `routing.compile_classifier`.

    Errors, `MemoryError` among them, reach the caller once all threads have stopped. The model
    is then as it was, the engine's buffers are freed, and the `Gradients` are discarded.
    """

    def __init__(self, graph: ClassifierGraph) -> None:
        self.model = graph.model
        self._graph = graph

    @property
    def encoder(self) -> Encoder | None:
        return None if self._graph.branch is None else self._graph.branch.encoder

    @property
    def attrs(self) -> tuple[int, ...]:
        """The token attributes that the model reads."""
        encoded = () if self.encoder is None else self.encoder.attrs
        return tuple(dict.fromkeys(encoded + self._graph.leaf_attrs))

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
        """Add the documents' gradients to `gradients`, and return stock's loss for the encoder.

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
        with _working(gradients):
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
        revisit = make_noise is not None and nodes is not None and nodes.has_attention
        job = Job(settings, sum(map(len, docs)), train_encoder, revisit)
        max_tokens, gap = _GROUP_TILES * settings.tile_size, 0
        if nodes is not None:
            start = nodes.encoder.begin(job)
            max_tokens, gap = nodes.encoder.group_tokens(job), nodes.encoder.gap
        for first, group in split_into_groups(
            docs, max_tokens=max_tokens, max_docs=group_docs(self._n_labels()), gap=gap
        ):
            noise = None if make_noise is None else make_noise(first, first + len(group))
            branch = nodes and Branch(nodes, start, group, ops=ops, job=job, noise=noise)
            yield first, Head(group, branch, noise, ops)

    def _n_labels(self) -> int:
        return self._graph.output.maybe_get_dim("nO") or 0

    def _current_graph(self) -> ClassifierGraph:
        self._graph = self._graph.refreshed()
        return self._graph


@contextmanager
def _working(gradients: Gradients | None = None) -> Iterator[None]:
    try:
        with single_threaded_blas():
            yield
    except BaseException:
        free_buffers()
        if gradients is not None:
            gradients.discard()
        raise


def split_into_groups(
    docs: Sequence[Tokens], *, max_tokens: int, max_docs: int, gap: int
) -> Iterator[tuple[int, list[Tokens]]]:
    first, size = 0, 0
    group: list[Tokens] = []
    for i, doc in enumerate(docs):
        if group and (size + len(doc) > max_tokens or len(group) == max_docs):
            yield first, group
            first, size, group = i, 0, []
        group.append(doc)
        size += len(doc) + gap
    if group:
        yield first, group
