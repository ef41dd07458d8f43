"""One checkpoint: a zip archive, stored uncompressed, with a checksum on each member."""

import array
import json
from dataclasses import asdict
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile

import numpy
from spacy.language import Language
from thinc.api import Optimizer

from ...errors import DataError
from ...sparse_files import read_array, write_array
from ..progress import Progress
from .weights import read_state, write_state

VERSION = 1
_STATE = "state.json"
_ORDER = "order"


class DamagedCheckpoint(DataError):
    """The file is missing, cut short, or fails its checksums."""


def write_checkpoint(
    path: Path,
    nlp: Language,
    optimizer: Optimizer,
    *,
    order: array.array,
    progress: Progress,
    state: dict[str, Any],
) -> None:
    """Write to `path` itself: making it appear at once is up to the caller."""
    with ZipFile(path, "w") as archive:
        write_state(archive, nlp, optimizer)
        with archive.open(_ORDER, "w", force_zip64=True) as file:
            write_array(file, numpy.asarray(memoryview(order)))
        state = {
            "version": VERSION,
            "members": len(archive.namelist()) + 1,
            "progress": asdict(progress),
            "n_examples": len(order),
            **state,
        }
        archive.writestr(_STATE, json.dumps(state, default=float))


class Checkpoint:
    """Opening one reads it through, and raises DamagedCheckpoint unless it is whole."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            with ZipFile(path) as archive:
                self.state: dict[str, Any] = json.loads(archive.read(_STATE))
                version = self.state["version"]
                if version == VERSION:
                    _verify(archive, self.state["members"])
        except MemoryError:
            raise
        except Exception as error:
            # zipfile has no one error for damage: it depends on the field that was hit.
            raise DamagedCheckpoint(f"{path} is damaged ({error}).") from error
        if version != VERSION:
            raise DataError(
                f"{path}: the checkpoint has format {version}, not {VERSION}.",
                "Resume with the version of spacy-membound that wrote it, "
                "or start over with --overwrite.",
            )

    def progress(self) -> Progress:
        return Progress(**self.state["progress"])

    def load_weights(self, nlp: Language, optimizer: Optimizer) -> None:
        with ZipFile(self.path) as archive:
            read_state(archive, nlp, optimizer)

    def load_order(self, order: array.array) -> None:
        if len(order) != self.state["n_examples"]:
            raise DataError(
                f"Can't resume: the training corpus had {self.state['n_examples']:,} examples, "
                f"and now has {len(order):,}.",
                "Restore the data that the run began with, or start over with --overwrite.",
            )
        with ZipFile(self.path) as archive, archive.open(_ORDER) as file:
            read_array(file, numpy.asarray(memoryview(order)))


def _verify(archive: ZipFile, n_members: int) -> None:
    if len(set(archive.namelist())) != n_members:
        raise BadZipFile("members are missing")
    if (member := archive.testzip()) is not None:
        raise BadZipFile(f"wrong checksum for {member}")
