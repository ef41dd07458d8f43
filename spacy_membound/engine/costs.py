"""What the engine tells the plan about a model, before any of it is allocated."""

from dataclasses import dataclass


@dataclass(frozen=True)
class WeightTable:
    """A set of float32 weights."""

    name: str
    n_weights: int
    # The weights that training can change. The rest stay untouched, so not resident.
    n_live: int
    # Whether the gradient holds only the rows that a batch touches.
    sparse_gradient: bool
    # Floats of optimizer state under Adam, without parameter averages.
    n_state: int
    # How to make it smaller.
    remedy: str
    # With a sparse gradient, the floats of it that one token can touch. Zero if never trained.
    touched_per_token: int = 0
    # Whether it stays in the host's memory, with its gradient and state, when there is a GPU.
    on_host: bool = False


def dense_table(name: str, n_weights: int, remedy: str) -> WeightTable:
    """A table whose every weight is trained, with two moments each."""
    return WeightTable(name, n_weights, n_weights, False, 2 * n_weights, remedy)


@dataclass(frozen=True)
class Costs:
    """Upper bounds on working memory in bytes, beside the tables and their gradients.

    With `tile = max(tile_size, min_tile) + tile_margin`, a training step needs
    `fixed + threads * (per_thread + train_per_token * tile) + kept`, where `kept` is the lesser
    of `keep_bytes` and `kept_per_token` times the tokens of one group: `group_tiles` tiles, or
    one document if that is longer. Prediction needs `fixed + threads * predict_per_token * tile`.
    """

    train_per_token: int = 0
    predict_per_token: int = 0
    kept_per_token: int = 0
    # Weight gradients of tiles that wait for their turn to be added.
    per_thread: int = 0
    # Rearranged weights, the bag of words, and the per-document layers.
    fixed: int = 0
    # The part of `fixed` that stays on the host when there is a GPU.
    fixed_on_host: int = 0
    tile_margin: int = 0
    group_tiles: int = 0
    # A tile can be this long whatever `tile_size` is.
    min_tile: int = 0
    # Whether one tile runs at a time whatever the threads, so that `threads` counts as one.
    sequential: bool = False
    # (outputs, inputs) of each weight matrix that multiplies every token. The embedding's
    # is left out, since it runs once per distinct word.
    products: tuple[tuple[int, int], ...] = ()

    @property
    def predict_flops(self) -> int:
        """Floating-point operations per token, in the matrix products."""
        return sum(2 * nO * nI for nO, nI in self.products)

    @property
    def train_flops(self) -> int:
        return 3 * self.predict_flops
