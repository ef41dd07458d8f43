"""Arguments that several commands share."""

import inspect
from collections.abc import Callable
from difflib import get_close_matches
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

import typer
from spacy.util import import_file
from thinc.api import Config

from ..compat.cli import parse_config_overrides, setup_gpu
from ..errors import ConfigError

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

_READER_FLAGS = {
    "text_field": "Column or key of the text, or several joined by commas",
    "label_field": "Column or key of the labels, or 0/1 columns joined by commas",
    "id_field": "Column or key that identifies a document",
    "group_field": "Column or key of a document's group",
    "encoding": "The files' encoding, such as cp1252",
    "delimiter": "What separates a table's columns",
    "quote": 'What a table puts around a cell, or "none"',
    "label_delimiter": "What separates labels in one cell",
    "sheet": "The sheet of an Excel workbook",
    "on_error": 'At a bad record: "stop" (the default), or "skip" and list it',
}


def with_reader_flags(command: Callable[..., None]) -> Callable[..., None]:
    """`command` with a flag for each of the reader's options. `reader_flags` gives their values."""
    own = inspect.signature(command)
    flags = {
        name: Annotated[str | None, typer.Option(help=text)] for name, text in _READER_FLAGS.items()
    }

    @wraps(command)
    def run(**arguments: Any) -> None:
        command(**{name: arguments[name] for name in own.parameters})

    added = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=kind)
        for name, kind in flags.items()
    ]
    vars(run)["__signature__"] = own.replace(parameters=[*own.parameters.values(), *added])
    run.__annotations__ = {**command.__annotations__, **flags}
    return run


def reader_flags(ctx: typer.Context) -> dict[str, Any]:
    """The reader's options that the command line gave."""
    return {name: ctx.params[name] for name in _READER_FLAGS if ctx.params.get(name) is not None}


def set_up(code: Path | None, gpu_id: int = -1) -> None:
    """Act on `--code` and `--gpu-id`."""
    if code is not None:
        if not code.is_file():
            raise ConfigError(f"{code}: no such file.", "Give --code the path of a Python file.")
        import_file("python_code", code)
    if gpu_id >= 0:
        try:
            setup_gpu(gpu_id)
        except ValueError as error:
            raise ConfigError(
                f"--gpu-id {gpu_id}: {str(error).rstrip('.')}.",
                "Install spacy[cuda12x], or leave out --gpu-id. "
                "On macOS it moves only a transformer to the GPU, and needs PyTorch.",
            ) from error


def overrides(ctx: typer.Context) -> dict[str, Any]:
    """The dotted overrides, such as --paths.train FILE. Any other unknown option is refused."""
    known = [name for parameter in ctx.command.params for name in parameter.opts]
    # An unknown option before the arguments is taken for one of them.
    given = [ctx.params[p.name] for p in ctx.command.params if p.required and p.name]
    takes_value = False
    for argument in [*filter(lambda value: value.startswith("--"), map(str, given)), *ctx.args]:
        name, equals, _ = argument.partition("=")
        if takes_value and not argument.startswith("--"):
            takes_value = False
        elif name.startswith("--") and "." in name:
            takes_value = not equals
        else:
            close = get_close_matches(name, [*known, "--paths.train", "--paths.dev"], n=1)
            raise ConfigError(
                f"{ctx.info_name} has no option {name}."
                if name.startswith("-")
                else f"{ctx.info_name} got an argument too many: {argument}",
                f"Did you mean {close[0]}?"
                if close and name.startswith("-")
                else "See --help. Give a config's setting as --section.name VALUE.",
            )
    return parse_config_overrides(list(ctx.args))


def read_config(path: Path, ctx: typer.Context) -> Config:
    """The config at `path`, not yet interpolated, with the dotted overrides, and with the
    reader's flags given to both corpora."""
    from ..config.files import load_config, set_reader_options

    config = load_config(path, overrides(ctx))
    set_reader_options(config, reader_flags(ctx))
    return config
