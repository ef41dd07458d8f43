"""`membound export`"""

from pathlib import Path
from typing import Annotated

import typer

from ..messages import say
from . import options as o


def export(
    model: o.Model,
    out: Annotated[Path, typer.Argument(help="The folder to write")],
    force: Annotated[
        bool, typer.Option("--force", help="Export even if the predictions will change")
    ] = False,
    max_memory: o.MaxMemory = None,
) -> None:
    """Write the same pipeline, loadable without the plugin."""
    from ..inference.export import export_pipeline

    changed = export_pipeline(model, out, force=force, max_memory=max_memory)
    if changed:
        say(f"Replaced or removed in the config: {', '.join(changed)}.")
    say(f"Wrote {out}, which spacy.load reads without the plugin.")
