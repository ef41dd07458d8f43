"""The memory that a workload takes under given choices, part by part and phase by phase."""

import math
import sys
from collections.abc import Iterator
from dataclasses import dataclass

from ..engine.costs import Costs, WeightTable
from ..engine.settings import Settings
from ..units import MiB, count
from .batches import BatchSizes, mean_length
from .components import Component
from .workload import Workload

INITIALIZE, TRAIN, EVALUATE, SAVE = PHASES = ("initialize", "train", "evaluate", "save")
_RUNNING = (TRAIN, EVALUATE, SAVE)

# Code and buffers that the libraries first touch once the work begins, and each thread's share.
_WARM_BYTES = 5 * MiB
_THREAD_BYTES = MiB
_HANDLE_BYTES = 112
# A pair of Docs with their words, as stock's readers make them.
EXAMPLE_BYTES_PER_TOKEN = 487
# One chunk's scores, with the gold values and the masks that tally them.
_CHUNK_CELLS = 1 << 19
_CHUNK_BYTES_PER_CELL = 24
_SCORE_BYTES_PER_CELL = 10
# Of a batch's words and n-grams, the share that is distinct. A sparse gradient is held more than
# once while new rows are merged into it.
_DISTINCT_SHARE = 0.5
_MERGE_COPIES = 2.5
# The engine gives an upper bound for each of its buffers, and they don't all peak together.
# Those the size of the weights are exact, though, and in a wide model they are the bulk.
_FIXED_SHARE = 0.5
_MAX_FIXED_SLACK = 9 * MiB
_TILE_SHARE = 0.85
_KEPT_SHARE = 0.93
# A batch's hashed n-grams, which are kept for the backward pass up to a limit.
_NGRAM_BYTES_PER_TOKEN = 64
_MAX_NGRAM_BYTES = 8 * MiB
# Checking the labels, and looking for dev documents in the training data.
_CHECK_BYTES_PER_DOC = 64
# The probe sees what is allocated, but not the holes between the arrays.
_HEAP_OVERHEAD = 1.05
_SAVE_BYTES = 2 * MiB


@dataclass(frozen=True)
class Choices:
    """What the plan sets. Sizes of batches and chunks are in tokens."""

    settings: Settings
    # One micro-batch of the general path, and one chunk of prediction.
    update_tokens: int
    predict_tokens: int
    # The size that `batch_by_memory.v1` uses.
    batch_tokens: int
    vector_cache_bytes: int
    # Evaluation's scores go to disk beyond this.
    score_bytes: int


@dataclass(frozen=True)
class Part:
    """Memory that is held during `phases`. `remedy` says how to make it smaller."""

    name: str
    n_bytes: int
    phases: tuple[str, ...] = PHASES
    on_gpu: bool = False
    remedy: str = ""
    # Whether it grows with the longest document.
    untiled: bool = False


def peak(parts: list[Part], *, on_gpu: bool = False) -> int:
    return max(phase_bytes(parts, phase, on_gpu=on_gpu) for phase in PHASES)


def phase_bytes(parts: list[Part], phase: str, *, on_gpu: bool = False) -> int:
    return sum(part.n_bytes for part in parts if phase in part.phases and part.on_gpu == on_gpu)


def batches_of(work: Workload, choices: Choices) -> BatchSizes:
    assert work.train is not None
    return work.batches or BatchSizes.of_tokens(choices.batch_tokens, work.train)


def _floor_remedy() -> str:
    if "ray" in sys.modules:
        return "Some of it is Ray's: leave out --workers and --address."
    return "Train in a process of its own: python -m spacy train"


def list_parts(work: Workload, choices: Choices, floor: int) -> list[Part]:
    """Every part that takes memory, given that `floor` bytes are resident to begin with."""
    unusual = floor > 1.5 * work.usual_floor
    parts = [
        Part(
            "interpreter and libraries" + (", and what else this process holds" if unusual else ""),
            floor + _WARM_BYTES + choices.settings.threads * _THREAD_BYTES,
            remedy=_floor_remedy() if unusual else "",
        ),
        Part("vectors' index", work.vectors.index_bytes, remedy="Use vectors with fewer keys."),
        Part("vectors' cache", choices.vector_cache_bytes, _RUNNING),
    ]
    for component in work.components:
        for table in component.tables:
            parts += _table_parts(work, choices, component, table)
    if work.train is not None:
        parts += [*_corpus_parts(work), *_training_parts(work, choices)]
        parts.append(Part("saving", _SAVE_BYTES, (SAVE,)))
    parts += _prediction_parts(work, choices)
    return [part for part in parts if part.n_bytes > 0]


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
    """Those of the classifiers that the engine trains."""
    if general_bytes_per_token(work, training=True):
        return []
    return [part.costs for part in work.components if part.costs and part.trained]


def group_bytes(costs: Costs, tile_size: int, batch: int, longest: int) -> int:
    """The activations that the engine can keep at once, for batches of `batch` tokens whose
    longest document has `longest`."""
    width = min(tile_size, batch) + costs.tile_margin
    return _count_tiles(costs, tile_size, batch, longest) * width * costs.kept_per_token


def _table_parts(
    work: Workload, choices: Choices, component: Component, table: WeightTable
) -> Iterator[Part]:
    name = f"{component.name}: {table.name}"
    floats = table.n_live
    if component.trained and (table.touched_per_token or not table.sparse_gradient):
        floats += table.n_state + table.n_live * work.averages
        floats += _gradient_floats(work, choices, component, table)
        name += ", with gradient and optimizer state"
    yield Part(name, 4 * floats, on_gpu=work.on_gpu, remedy=table.remedy)
    if work.on_gpu:
        # A table passes through the host when it is initialised or saved, and some stay there.
        yield Part(f"{name} (host)", 4 * (floats if table.sparse_gradient else table.n_live))


def _gradient_floats(
    work: Workload, choices: Choices, component: Component, table: WeightTable
) -> int:
    if not table.sparse_gradient:
        # Stock's layers allocate a gradient of their own, and add it to the full-sized sum.
        # A sum that is accumulated over batches is also copied, for a retry to go back to.
        copies = 1 + (work.training.get("accumulate_gradient", 1) > 1)
        return table.n_live + (copies * table.n_weights if component.train_per_token else 0)
    hits = batches_of(work, choices).largest * _DISTINCT_SHARE * table.touched_per_token
    # Hashes land at random, so ever more of them fall on a row that is in use already.
    return int(_MERGE_COPIES * table.n_live * -math.expm1(-hits / table.n_live))


def _corpus_parts(work: Workload) -> Iterator[Part]:
    assert work.train is not None
    yield Part("corpus index", sum(s.index_bytes for s in (work.train, work.dev) if s))
    yield Part("checking the corpus", work.train.n_docs * _CHECK_BYTES_PER_DOC, (INITIALIZE,))
    if work.lists_docs:
        yield Part(
            f"list of {count(work.train.n_examples, 'example')}, each with its Docs",
            work.train.n_tokens * EXAMPLE_BYTES_PER_TOKEN,
            _RUNNING,
            remedy="Read them with spacy-membound.Corpus.v1: adapt-config makes that change.",
        )
    elif work.listed and work.train.disk_bytes:
        yield Part(
            f"list of {count(work.train.n_examples, 'example')}",
            work.train.n_examples * _HANDLE_BYTES,
            _RUNNING,
            remedy="Use python -m spacy membound train, which keeps no list.",
        )


def _training_parts(work: Workload, choices: Choices) -> Iterator[Part]:
    assert work.train is not None
    settings = choices.settings
    largest = batches_of(work, choices).largest
    if general_bytes_per_token(work, training=True):
        n_tokens = max(min(choices.update_tokens, largest), work.train.max_length)
        yield _activations(work, n_tokens, TRAIN)
    elif costs := training_costs(work):
        workspace = min(largest * _NGRAM_BYTES_PER_TOKEN, _MAX_NGRAM_BYTES) + max(
            _training_workspace(c, settings, largest, work.train.max_length) for c in costs
        )
        remedy = "Lower the encoder's width or depth."
        yield Part("tiles for training", workspace, (TRAIN,), work.on_gpu, remedy)
        yield Part(
            "kept activations", int(_KEPT_SHARE * settings.keep_bytes), (TRAIN,), work.on_gpu
        )


def _training_workspace(costs: Costs, settings: Settings, batch: int, longest: int) -> int:
    per_token = costs.train_per_token
    if settings.keep_bytes >= group_bytes(costs, settings.tile_size, batch, longest):
        # No thread needs room to compute a tile again.
        per_token -= costs.kept_per_token
    threads = min(settings.threads, _count_tiles(costs, settings.tile_size, batch, longest))
    width = min(settings.tile_size, batch) + costs.tile_margin
    return threads * costs.per_thread + _workspace(costs, threads * per_token * width)


def _count_tiles(costs: Costs, tile_size: int, batch: int, longest: int) -> int:
    return -(-min(batch, max(costs.group_tiles * tile_size, longest)) // tile_size)


def _prediction_parts(work: Workload, choices: Choices) -> Iterator[Part]:
    settings, dev = choices.settings, work.dev
    n_tokens = min(choices.predict_tokens, dev.n_tokens) if dev else choices.predict_tokens
    longest = max(n_tokens, dev.max_length if dev else 0)
    if general_bytes_per_token(work, training=False):
        yield _activations(work, longest, EVALUATE)
    if costs := [component.costs for component in work.components if component.costs]:
        threads = min(settings.threads, -(-longest // settings.tile_size))
        tiles = threads * (settings.tile_size + max(c.tile_margin for c in costs))
        workspace = max(_workspace(c, tiles * c.predict_per_token) for c in costs)
        yield Part("tiles for prediction", workspace, (EVALUATE,), work.on_gpu)
    n_docs = -(-n_tokens // mean_length(dev)) if dev else n_tokens
    cells = min(n_docs * work.n_labels, _CHUNK_CELLS)
    held = dev.n_docs * work.n_labels * _SCORE_BYTES_PER_CELL if dev else 0
    scores = cells * _CHUNK_BYTES_PER_CELL + min(held, choices.score_bytes)
    yield Part("scores", scores, (EVALUATE,))


def _workspace(costs: Costs, tile_bytes: int) -> int:
    fixed = max(_FIXED_SHARE * costs.fixed, costs.fixed - _MAX_FIXED_SLACK)
    return int(fixed + _TILE_SHARE * tile_bytes)


def _activations(work: Workload, n_tokens: int, phase: str) -> Part:
    training = phase == TRAIN
    name = (
        f"{costliest(work, training=training).name}: activations of {count(n_tokens, 'token')} "
        f"in {'training' if training else 'prediction'}, which can't be tiled"
    )
    n_bytes = n_tokens * general_bytes_per_token(work, training=training)
    return Part(name, n_bytes, (phase,), work.on_gpu, untiled=True)
