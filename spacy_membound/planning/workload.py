"""All that a plan depends on beside the budget: the pipeline, its config and its corpora."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from spacy.language import Language

from ..memory.measure import rss, usual_floor
from ..memory.release import release
from ..store.stats import CorpusStats
from ..vectors.access import VectorsInfo, describe
from ..vectors.disk import DiskVectors
from ..vectors.table import BYTES_PER_KEY
from .batches import BatchSizes, read_batches
from .components import Component, survey_components


@dataclass(frozen=True)
class Workload:
    """`train` and `batches` are None for prediction; `batches` also when the plan sizes them."""

    components: tuple[Component, ...]
    train: CorpusStats | None
    dev: CorpusStats | None
    batches: BatchSizes | None
    vectors: VectorsInfo
    # The [training] block, interpolated.
    training: Mapping[str, Any]
    # Whether the loop lists the examples, and whether they are `Doc`s rather than handles.
    listed: bool
    lists_docs: bool
    on_gpu: bool
    # The bytes resident before the work begins: as usual, and as measured in this process.
    usual_floor: int
    floor: int

    @property
    def n_labels(self) -> int:
        return sum(component.n_labels for component in self.components)

    @property
    def averages(self) -> bool:
        """Whether the optimizer keeps an average of each weight. thinc's do by default."""
        return bool(self.training.get("optimizer", {}).get("use_averages", True))


def describe_workload(
    nlp: Language, train: CorpusStats | None, dev: CorpusStats | None, *, listed: bool, on_gpu: bool
) -> Workload:
    config = nlp.config.interpolate()
    training = config.get("training", {})
    vectors, held = _vectors(nlp, config["initialize"].get("vectors") if train else None)
    components = survey_components(nlp, config, train.labels if train else None, vectors.width)
    held += sum(stats.index_bytes for stats in (train, dev) if stats)
    if not on_gpu and any(component.allocated_bytes for component in components):
        live = sum(4 * table.n_live for component in components for table in component.tables)
        held += min(live, sum(component.allocated_bytes for component in components))
    release()
    listed = listed and training.get("max_epochs") != -1
    return Workload(
        components=components,
        train=train,
        dev=dev,
        batches=read_batches(training, train) if train else None,
        vectors=vectors,
        training=training,
        listed=listed,
        lists_docs=bool(listed and train and not train.disk_bytes and _reads_files(config)),
        on_gpu=on_gpu,
        usual_floor=usual_floor(),
        floor=rss() - held,
    )


def _vectors(nlp: Language, source: str | None) -> tuple[VectorsInfo, int]:
    """The vectors that will be used, and how much of their cost is resident already."""
    vectors: Any = nlp.vocab.vectors
    rows, width = getattr(vectors, "shape", (0, 0))
    if isinstance(vectors, DiskVectors):
        n_keys = len(vectors.key2row)
        index = n_keys * BYTES_PER_KEY
        return VectorsInfo(rows, width, n_keys, vectors.mode, 4 * rows * width, index), index
    if source is not None and not rows:
        return describe(source), 0
    # A table in memory is part of the floor, and needs no cache.
    return VectorsInfo(0, width, 0, "default", 4 * rows * width, 0), 0


def _reads_files(config: Mapping[str, Any]) -> bool:
    """False if the examples are the caller's own, and so in memory already."""
    return bool(config.get("corpora", {}).get("train", {}).get("path"))
