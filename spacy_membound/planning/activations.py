"""The working memory of an update and of a prediction: tiles, activations, Docs and scores."""

from collections.abc import Iterator

from ..engine.costs import Costs
from ..tokens.docs import doc_bytes
from ..units import MiB, count
from .batches import BatchSizes, mean_length
from .components import Component
from .parts import EVALUATE, TRAIN, Choices, Part
from .workload import Workload

# A pair of Docs with their words, as stock's readers make them.
EXAMPLE_BYTES_PER_TOKEN = 487
# What such a pair takes however short it is, and for each label in its cats and its scores.
_EXAMPLE_BYTES = 10_000
_EXAMPLE_BYTES_PER_LABEL = 100
# The most documents in a chunk of prediction.
_CHUNK_DOCS = 1024
# One chunk's scores, with the gold values and the masks that tally them.
_CHUNK_CELLS = 1 << 19
_CHUNK_BYTES_PER_CELL = 24
_SCORE_BYTES_PER_CELL = 10
# The engine gives an upper bound for each of its buffers, and they don't all peak together.
# Those the size of the weights are exact, though, and in a wide model they are the bulk.
_FIXED_SHARE = 0.5
_MAX_FIXED_SLACK = 9 * MiB
_TILE_SHARE = 0.85
# A batch's hashed n-grams, which are kept for the backward pass up to a limit.
_NGRAM_BYTES_PER_TOKEN = 64
_MAX_NGRAM_BYTES = 8 * MiB
# The probe sees what is allocated, but not the holes between the arrays.
_HEAP_OVERHEAD = 1.05


def batches_of(work: Workload, choices: Choices) -> BatchSizes:
    assert work.train is not None
    return work.batches or BatchSizes.of_tokens(choices.batch_tokens, work.train)


def general_bytes_per_token(work: Workload, *, training: bool) -> int:
    """What a token costs on the general path, or zero if that is not taken."""
    if training:
        # The backward pass needs every component's activations at once.
        n_bytes = sum(component.train_per_token for component in work.components)
    else:
        n_bytes = max((component.predict_per_token for component in work.components), default=0)
    return n_bytes and int(n_bytes * _HEAP_OVERHEAD) + EXAMPLE_BYTES_PER_TOKEN


def costliest(work: Workload, *, training: bool) -> Component:
    """The component whose activations take the most on the general path."""
    return max(
        work.components, key=lambda c: c.train_per_token if training else c.predict_per_token
    )


def training_costs(work: Workload) -> list[Costs]:
    """Those of what an update computes in tiles: the engine's classifiers, or on the general
    path a transformer's spans."""
    general = general_bytes_per_token(work, training=True)
    found = (part.spans if general else part.costs for part in work.components if part.trained)
    return [costs for costs in found if costs]


def prediction_costs(work: Workload) -> list[Costs]:
    return [costs for part in work.components for costs in (part.costs, part.spans) if costs]


def keepable_bytes(work: Workload, choices: Choices, costs: Costs, longest: int) -> int:
    """The activations that an update can keep beyond the tiles that it has in hand, if its
    longest document has `longest` tokens."""
    batch, settings = _padded_batch(work, choices), choices.settings
    n_tokens = min(batch, max(costs.group_tiles * settings.tile_size, longest))
    if general_bytes_per_token(work, training=True):
        n_tokens = _micro_batch(work, choices, longest)
    if costs.sequential:
        # A transformer keeps its first activations in the room of its tiles.
        in_hand = settings.tile_size * (costs.train_per_token - costs.predict_per_token)
        return max(n_tokens * costs.kept_per_token - in_hand, 0)
    n_tiles = max(-(-n_tokens // settings.tile_size) - settings.threads, 0)
    return n_tiles * (settings.tile_size + costs.tile_margin) * costs.kept_per_token


def training_parts(work: Workload, choices: Choices) -> Iterator[Part]:
    assert work.train is not None and work.update is not None
    settings, longest = choices.settings, work.train.max_length
    largest = batches_of(work, choices).largest
    if general_bytes_per_token(work, training=True):
        yield _activations(work, _micro_batch(work, choices, longest), TRAIN)
        n_docs = _micro_batch(work, choices, 0) // mean_length(work.train)
        yield from _padding(work, n_docs, TRAIN)
    elif work.update.annotators:
        yield _docs(largest, TRAIN, "Lower the batcher's size, or set long_docs in the reader.")
    if costs := training_costs(work):
        ngrams = min(largest * _NGRAM_BYTES_PER_TOKEN, _MAX_NGRAM_BYTES)
        yield Part("a batch's n-grams", ngrams, (TRAIN,))
        workspace, own = max(
            (_training_workspace(work, choices, c), i) for i, c in enumerate(costs)
        )
        yield from _tiles(work, "tiles for training", workspace, costs[own], TRAIN)
        yield Part("kept activations", settings.keep_bytes, (TRAIN,), work.on_gpu)


def prediction_parts(work: Workload, choices: Choices) -> Iterator[Part]:
    settings, dev = choices.settings, work.dev
    n_tokens = min(choices.predict_tokens, dev.n_tokens) if dev else choices.predict_tokens
    longest = max(n_tokens, dev.max_length if dev else 0)
    n_docs = -(-n_tokens // mean_length(dev)) if dev else n_tokens
    if general_bytes_per_token(work, training=False):
        yield _activations(work, longest, EVALUATE)
        if dev is not None:
            yield from _padding(work, min(n_docs, _CHUNK_DOCS), EVALUATE)
    elif work.predicts_docs:
        yield _docs(longest, EVALUATE, "Remove the components that change a document's tokens.")

    def workspace(costs: Costs) -> int:
        if costs.sequential:
            width = _tile_width(costs, settings.tile_size)
        else:
            padded = longest + n_docs * work.gap
            threads = min(settings.threads, -(-padded // settings.tile_size))
            width = threads * _tile_width(costs, min(settings.tile_size, padded))
        return _workspace(costs, width * costs.predict_per_token)

    if costs := max(prediction_costs(work), key=workspace, default=None):
        yield from _tiles(work, "tiles for prediction", workspace(costs), costs, EVALUATE)
    cells = min(n_docs * work.n_labels, _CHUNK_CELLS)
    held = dev.n_docs * work.n_labels * _SCORE_BYTES_PER_CELL if dev else 0
    scores = cells * _CHUNK_BYTES_PER_CELL + min(held, choices.score_bytes)
    yield Part("scores", scores, (EVALUATE,))


def _padded_batch(work: Workload, choices: Choices) -> int:
    """The places that the largest batch takes in tiles."""
    assert work.train is not None
    n_tokens = batches_of(work, choices).largest
    return n_tokens + (n_tokens // mean_length(work.train) - 1) * work.gap


def _micro_batch(work: Workload, choices: Choices, longest: int) -> int:
    """The most tokens that the general path takes at once."""
    largest = batches_of(work, choices).largest
    whole = work.update is not None and work.update.whole
    return max(largest if whole else min(choices.update_tokens, largest), longest)


def _training_workspace(work: Workload, choices: Choices, costs: Costs) -> int:
    assert work.train is not None
    settings, batch = choices.settings, _padded_batch(work, choices)
    per_token, longest = costs.train_per_token, work.train.max_length
    if costs.sequential:
        return _workspace(costs, per_token * _tile_width(costs, settings.tile_size))
    group = min(batch, max(costs.group_tiles * settings.tile_size, longest))
    threads = min(settings.threads, -(-group // settings.tile_size))
    width = _tile_width(costs, min(settings.tile_size, batch))
    return threads * costs.per_thread + _workspace(costs, threads * per_token * width)


def _tile_width(costs: Costs, tile_size: int) -> int:
    return max(tile_size, costs.min_tile) + costs.tile_margin


def _workspace(costs: Costs, tile_bytes: int) -> int:
    if costs.sequential:
        return costs.fixed + tile_bytes
    fixed = max(_FIXED_SHARE * costs.fixed, costs.fixed - _MAX_FIXED_SLACK)
    return int(fixed + _TILE_SHARE * tile_bytes)


def _tiles(work: Workload, name: str, n_bytes: int, costs: Costs, phase: str) -> Iterator[Part]:
    if work.on_gpu:
        on_host = min(costs.fixed_on_host, n_bytes)
        yield Part("working memory of the host's tables", on_host, (phase,))
        n_bytes -= on_host
    yield Part(name, n_bytes, (phase,), work.on_gpu, "Lower the encoder's width or depth.")


def _docs(n_tokens: int, phase: str, remedy: str) -> Part:
    name = f"Docs of {count(n_tokens, 'token')}, for the other components"
    return Part(name, doc_bytes(n_tokens), (phase,), remedy=remedy)


def _padding(work: Workload, n_docs: int, phase: str) -> Iterator[Part]:
    """What the general path takes for each document, beside its tokens."""
    per_token = general_bytes_per_token(work, training=phase == TRAIN)
    name = f"padding between {count(n_docs, 'document')}"
    yield Part(name, n_docs * work.gap * per_token, (phase,), work.on_gpu, untiled=True)
    n_bytes = n_docs * (_EXAMPLE_BYTES + work.n_labels * _EXAMPLE_BYTES_PER_LABEL)
    yield Part(f"Docs of {count(n_docs, 'document')}", n_bytes, (phase,), untiled=True)


def _activations(work: Workload, n_tokens: int, phase: str) -> Part:
    training = phase == TRAIN
    name = (
        f"{costliest(work, training=training).name}: activations of {count(n_tokens, 'token')} "
        f"in {'training' if training else 'prediction'}, which can't be tiled"
    )
    n_bytes = n_tokens * general_bytes_per_token(work, training=training)
    whole = training and work.update is not None and work.update.whole
    remedy = "Lower the batcher's size: this batch can't be split." if whole else ""
    return Part(name, n_bytes, (phase,), work.on_gpu, remedy, untiled=True)
