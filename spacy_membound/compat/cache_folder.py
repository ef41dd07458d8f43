"""Where each system keeps a user's cache, and what to use when that can't be written."""

import errno
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from platformdirs import user_cache_dir

from ..errors import ConfigError, DataError


def cache_root(cache_dir: str | Path | None = None) -> Path:
    """The folder for stores and other cached files, created if need be."""
    chosen = cache_dir or os.environ.get("SPACY_MEMBOUND_CACHE")
    root = Path(chosen or user_cache_dir("spacy-membound", appauthor=False, opinion=False))
    root = root.expanduser().absolute()
    with writing_to(root):
        root.mkdir(parents=True, exist_ok=True)
    return root


def scratch_folder(cache_dir: str | Path | None = None) -> Path:
    """Where to put files that go when the run ends. The cache is likelier to be a real disk
    than the system's temporary folder is, but it may not be writable."""
    with suppress(ConfigError, DataError):
        if os.access(root := cache_root(cache_dir), os.W_OK):
            return root
    return Path(tempfile.gettempdir())


@contextmanager
def writing_to(root: Path) -> Iterator[None]:
    """Report a failure to write below `root` with the settings that move the cache."""
    elsewhere = "set cache_dir, or SPACY_MEMBOUND_CACHE, to another folder."
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise DataError(
                f"{root}: the disk filled up while the cache was being written.",
                f"Free some space, or {elsewhere}",
            ) from error
        if not str(error.filename).startswith(str(root)) and not root.is_relative_to(
            str(error.filename)
        ):
            raise
        raise ConfigError(
            f"{root}: the cache can't be written ({error.strerror}).",
            f"Make it a folder that you may write to, or {elsewhere}",
        ) from error
