"""Arguments that several commands share."""

from dataclasses import fields
from pathlib import Path
from typing import Annotated, Any

import typer
from spacy.util import import_file
from thinc.api import Config

from ..compat.cli import parse_config_overrides, setup_gpu
from ..errors import ConfigError
from ..sources.record import ReadOptions

ConfigPath = Annotated[Path, typer.Argument(metavar="CONFIG", help="The training config")]
ConfigOutput = Annotated[Path, typer.Argument(help='The config to write, or "-" to print it')]
Force = Annotated[bool, typer.Option("--force", "-F", help="Replace the output if it exists")]
Model = Annotated[str, typer.Argument(help="A trained pipeline's folder or package name")]
Data = Annotated[Path, typer.Argument(help="A file or a folder of documents")]
Code = Annotated[
    Path | None, typer.Option("--code", "-c", help="Python file with registered functions")
]
GpuId = Annotated[int, typer.Option("--gpu-id", "-g", help="GPU to use, or -1 for the CPU")]
MaxMemory = Annotated[
    str | None, typer.Option("--max-memory", help='The budget, such as "1GiB", or "auto"')
]
TextField = Annotated[str | None, typer.Option(help="Column or key that holds the text")]
LabelField = Annotated[
    str | None, typer.Option(help="Column or key of the labels, or 0/1 columns joined by commas")
]
IdField = Annotated[str | None, typer.Option(help="Column or key that identifies a document")]
GroupField = Annotated[str | None, typer.Option(help="Column or key of a document's group")]
Encoding = Annotated[str | None, typer.Option(help="The files' encoding, such as cp1252")]
Delimiter = Annotated[str | None, typer.Option(help="What separates a table's columns")]
LabelDelimiter = Annotated[str | None, typer.Option(help="What separates labels in one cell")]
OnError = Annotated[str, typer.Option(help='At a bad record: "stop", or "skip" and list it')]


def reader_flags(ctx: typer.Context) -> dict[str, Any]:
    """The reader's options, as the command line gave them."""
    names = (field.name for field in fields(ReadOptions))
    return {name: ctx.params[name] for name in names if name in ctx.params}


def set_up(code: Path | None, gpu_id: int = -1) -> None:
    """Act on `--code` and `--gpu-id`."""
    if code is not None:
        if not code.is_file():
            raise ConfigError(f"{code}: no such file.", "Give --code the path of a Python file.")
        import_file("python_code", code)
    if gpu_id >= 0:
        setup_gpu(gpu_id)


def read_config(path: Path, args: list[str]) -> Config:
    """The config at `path`, not yet interpolated, with the dotted overrides in `args`."""
    from ..config.files import load_config

    overrides: dict[str, Any] = parse_config_overrides(args)
    return load_config(path, overrides)
