"""`membound train`"""

import logging
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import typer

from ..messages import say, warn
from .options import Code, ConfigPath, GpuId, read_config, set_up
from .worker_options import Address, Workers, request_workers


def train(
    context: typer.Context,
    config_path: ConfigPath,
    output: Annotated[
        Path | None,
        typer.Option("--output", "--output-path", "-o", help="Folder for models and checkpoints"),
    ] = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="Go on from the folder's checkpoint, if it has one")
    ] = False,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Start over, even with --resume")
    ] = False,
    checkpoint_seconds: Annotated[
        float, typer.Option(min=0, help="The longest time between two checkpoints")
    ] = 300.0,
    workers: Workers = None,
    address: Address = None,
    code: Code = None,
    verbose: Annotated[
        bool, typer.Option("--verbose", "-V", "-VV", help="Show spaCy's debugging messages")
    ] = False,
    gpu_id: GpuId = -1,
) -> None:
    """Train like `spacy train`, with checkpoints, exact resume and a final evaluation."""
    from ..store.cache import cache_root
    from ..training import run
    from ..training.interrupts import Interrupted
    from ..training.session import TrainerFactory, local_trainer

    if verbose:
        logging.getLogger("spacy").setLevel(logging.DEBUG)
    set_up(code, gpu_id)
    config = read_config(config_path, context.args)
    trainer: TrainerFactory = local_trainer
    if request := request_workers(workers, address, code):
        from ..distributed.train import on_workers

        trainer = on_workers(config, request)
    with ExitStack() as stack:
        if output is None:
            warn("There is no --output folder, so nothing of this run will be kept.")
            cache_root().mkdir(parents=True, exist_ok=True)
        folder = output or Path(stack.enter_context(TemporaryDirectory(dir=cache_root())))
        try:
            result = run.train(
                config,
                folder,
                resume=resume,
                overwrite=overwrite,
                checkpoint_seconds=checkpoint_seconds,
                trainer=trainer,
            )
        except Interrupted as stop:
            if output is not None:
                say(f"Stopped, with a checkpoint in {output}. Go on with --resume.")
            raise typer.Exit(128 + stop.signal_number) from None
    saved = "" if output is None else f" It is in {output / 'model-best'}."
    say(f"The best model scored {result.best_score:.4f}, at step {result.best_step:,}.{saved}")
