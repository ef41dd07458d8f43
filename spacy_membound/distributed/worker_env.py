"""What another process needs in order to work as this one would."""

import os
from dataclasses import dataclass
from pathlib import Path

from spacy.util import import_file, walk_dict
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
    names = ("path", "subset", "cache_dir", "source", "vectors", "init_tok2vec", "vocab_data")
    config = config.interpolate()
    read = {name: config.get(name, {}) for name in ("corpora", "components", "initialize")}
    paths = (value for key, value in walk_dict(read) if key[-1] in names and isinstance(value, str))
    return sorted({Path(path).absolute() for path in paths if os.path.exists(path)})
