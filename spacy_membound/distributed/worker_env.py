"""What another process needs in order to work as this one would."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from spacy.util import import_file
from thinc.api import Config

from ..compat.cache_folder import cache_root


@dataclass(frozen=True)
class WorkerEnv:
    """`code` is the file of `--code`."""

    cwd: Path
    cache: Path
    code: Path | None

    @classmethod
    def here(cls, code: Path | None) -> "WorkerEnv":
        return cls(Path.cwd(), cache_root(), code and code.absolute())

    def enter(self) -> None:
        os.chdir(self.cwd)
        os.environ["SPACY_MEMBOUND_CACHE"] = str(self.cache)
        if self.code is not None:
            import_file("python_code", self.code)


def input_paths(config: Config) -> list[Path]:
    """The files and folders on this machine that the config reads."""

    def strings(block: dict[str, Any], names: Iterable[str]) -> list[str]:
        found = [block[name] for name in names if isinstance(block.get(name), str)]
        inner = (value for value in block.values() if isinstance(value, dict))
        return found + [path for value in inner for path in strings(value, names)]

    names = ("path", "subset", "cache_dir", "source", "vectors", "init_tok2vec", "vocab_data")
    config = config.interpolate()
    read = {name: config.get(name, {}) for name in ("corpora", "components", "initialize")}
    return sorted({Path(path).absolute() for path in strings(read, names) if os.path.exists(path)})
