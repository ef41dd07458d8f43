"""Static vectors, whether they are in memory or on disk: find, describe and look up."""

from collections.abc import Callable
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal

import numpy
import srsly
from numpy.typing import NDArray
from spacy.util import is_package
from spacy.vectors import Vectors
from thinc.util import to_numpy

from ..errors import ConfigError
from .disk import FILES, DiskVectors, read_settings
from .files import OpenFile, reading
from .floret import floret_vectors
from .table import BYTES_PER_KEY, VectorTable, count_keys

# A dict entry, two integers and a string in the string store.
_STOCK_BYTES_PER_KEY = 380


@dataclass(frozen=True)
class VectorsInfo:
    """`disk_bytes` is what the vectors add to a saved pipeline, and `index_bytes` what
    `DiskVectors` keeps in memory beside its cache."""

    rows: int
    width: int
    n_keys: int
    mode: str
    disk_bytes: int
    index_bytes: int


def lookup(
    vectors: Any,
    keys: NDArray[numpy.uint64],
    words: Callable[[], list[str]],
    *,
    unknown: Literal["zeros", "last"] = "zeros",
) -> NDArray[numpy.float32]:
    """The vector of each key on the host, of shape (len(keys), width); zeros if it is unknown.
    `words` gives the strings of the keys, and is only called for floret vectors. Thread-safe.

    With `unknown="last"`, unknown keys get the table's last row, as they do in the backward
    pass of stock's `StaticVectors`.
    """
    if isinstance(vectors, DiskVectors):
        if vectors.mode == "floret":
            return vectors.read_words(words())
        known = vectors.key2row.find(keys)
        return vectors.read_rows(known % len(vectors) if unknown == "last" else known)
    if not isinstance(vectors, Vectors):
        return to_numpy(vectors.get_batch(keys)).astype(numpy.float32, copy=False)

    def take(rows: NDArray[numpy.int64]) -> NDArray[numpy.float32]:
        return to_numpy(vectors.data[rows])

    if vectors.mode == "floret":
        return floret_vectors(vectors, vectors.shape, take, words())
    rows = numpy.array([vectors.key2row.get(key, -1) for key in keys.tolist()], numpy.int64)
    if unknown == "last":
        return take(rows).astype(numpy.float32, copy=False)
    found = numpy.zeros((len(keys), vectors.shape[1]), dtype=numpy.float32)
    found[rows >= 0] = take(rows[rows >= 0])
    return found


def describe(name_or_path: str | Path) -> VectorsInfo:
    """The size of a pipeline's vectors, from the headers of its files."""
    if str(name_or_path).startswith("blank:"):
        return VectorsInfo(0, 0, 0, "default", 0, 0)
    folder = find_pipeline(name_or_path) / "vocab"
    if not (folder / "vectors").is_file():
        return VectorsInfo(0, 0, 0, "default", 0, 0)
    with reading(folder):
        rows, width = VectorTable(OpenFile(folder / "vectors")).shape
        n_keys = count_keys(OpenFile(folder / "key2row"))
    settings = folder / "vectors.cfg"
    mode = read_settings(settings).mode if settings.exists() else "default"
    disk_bytes = sum(path.stat().st_size for path in folder.iterdir())
    resident = n_keys * BYTES_PER_KEY
    if not can_stay_on_disk(folder):
        resident = disk_bytes + n_keys * _STOCK_BYTES_PER_KEY
    return VectorsInfo(rows, width, n_keys, mode, disk_bytes, resident)


def can_stay_on_disk(folder: Path) -> bool:
    """Whether `DiskVectors` can open this `vocab` folder. It can't open a table that was saved
    by spaCy before 3.2, or column by column."""
    if not all((folder / name).is_file() for name in FILES):
        return False
    return not VectorTable(OpenFile(folder / "vectors")).by_column


def find_pipeline(name_or_path: str | Path) -> Path:
    """The data folder of an installed pipeline or a saved one, as `spacy.load` would choose."""
    folder = Path(name_or_path)
    if isinstance(name_or_path, str) and name_or_path.isidentifier() and is_package(name_or_path):
        spec = find_spec(name_or_path)
        package = Path(spec.origin).parent if spec and spec.origin else folder
        if (package / "meta.json").is_file():
            with reading(package / "meta.json"):
                meta = srsly.read_json(package / "meta.json")
                folder = package / f"{meta['lang']}_{meta['name']}-{meta['version']}"
    if not folder.exists():
        raise ConfigError(
            f"{name_or_path}: no such folder, and no installed pipeline of that name.",
            "Check the path, or for one of spaCy's own pipelines run: "
            f"python -m spacy download {folder.name}",
        )
    if not ((folder / "config.cfg").is_file() and (folder / "meta.json").is_file()):
        inside = sorted(path.parent for path in folder.glob("[!.]*/config.cfg"))
        raise ConfigError(
            f"{folder} is not a saved pipeline: it lacks config.cfg or meta.json.",
            f"Did you mean {inside[0]}?" if inside else "Give the folder that nlp.to_disk wrote.",
        )
    return folder
