"""Saving vectors that are on disk, without writing the same bytes twice."""

import hashlib
import os
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

from ..atomic import replace_file
from .files import OpenFile, identify, write_strings

_TABLE_FILES = ("vectors", "key2row", "vectors.cfg")
_FOLDERS_REMEMBERED = 16


class Saves:
    """The first save copies the open files, and later ones make hard links to that copy.

    The folder that was opened never shares a file with another. Stock spaCy saves in place,
    so a later save through such a link would overwrite the pipeline that the vectors came from.
    """

    def __init__(self, files: dict[str, OpenFile]) -> None:
        self._files = files
        self._source = files["vectors"].path.parent
        self._folders: list[Path] = []
        # For the identity of each file written: its name, and a digest of what was added to it.
        self._written: dict[tuple[int, ...], tuple[str, str]] = {}

    def write(
        self,
        folder: Path,
        *,
        vectors: bool,
        strings: Iterable[str] | None,
        destination: Path | None = None,
    ) -> None:
        """Write the table's files if `vectors`, and unless `strings` is None, a `strings.json`
        of those and the ones on disk. `destination` is what `folder` is about to replace."""
        destination = (destination or folder).resolve()
        earlier = [destination]
        if destination != self._source:
            earlier += [other for other in self._folders if other != destination]
            self._folders = earlier[:_FOLDERS_REMEMBERED]
        for name in _TABLE_FILES if vectors else ():
            source = self._files[name]
            if not source.is_at(destination / name) or not _link(destination, folder, name):
                self._link_or_write(earlier, folder, name, "", partial(_copy, source))
        if strings is not None:
            added = sorted(strings)
            digest = hashlib.sha256(ascii(added).encode()).hexdigest()
            write = partial(write_strings, on_disk=self._files["strings.json"], in_memory=added)
            self._link_or_write(earlier, folder, "strings.json", digest, write)

    def locate(self) -> Path | None:
        """A folder that holds these vectors now."""
        if self._files["vectors"].is_at(self._source / "vectors"):
            return self._source
        folders = [self._source, *self._folders]
        return next((folder for folder in folders if self._holds(folder, "vectors")), None)

    def _holds(self, folder: Path, name: str, digest: str = "") -> bool:
        path = folder / name
        return path.is_file() and self._written.get(identify(path.stat())) == (name, digest)

    def _link_or_write(
        self,
        earlier: list[Path],
        folder: Path,
        name: str,
        digest: str,
        write: Callable[[Path], None],
    ) -> None:
        for origin in earlier:
            if self._holds(origin, name, digest) and _link(origin, folder, name):
                return
        with replace_file(folder / name) as draft:
            write(draft)
        self._written[identify((folder / name).stat())] = (name, digest)


def _copy(source: OpenFile, path: Path) -> None:
    with path.open("wb") as out:
        out.writelines(source.blocks())


def _link(origin: Path, folder: Path, name: str) -> bool:
    if origin == folder.resolve():
        return True
    try:
        os.link(origin / name, folder / name)
    except OSError:
        return False
    return True
