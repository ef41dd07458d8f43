"""`membound plan`"""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ..errors import ConfigError
from ..units import KiB, count, format_bytes, format_duration
from .options import Code, ConfigPath, GpuId, read_config, set_up
from .worker_options import Address, Workers, request_workers

if TYPE_CHECKING:
    from thinc.api import Config

    from ..planning.plan import Plan


def plan(
    ctx: typer.Context,
    config_path: ConfigPath,
    as_json: Annotated[bool, typer.Option("--json", help="Print the plan as JSON")] = False,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Also write the JSON to this file")
    ] = None,
    workers: Workers = None,
    address: Address = None,
    code: Code = None,
    gpu_id: GpuId = -1,
) -> None:
    """Predict training's memory, part by part, and its time, without allocating the model."""
    from ..atomic import write_text

    set_up(code, gpu_id)
    request = request_workers(workers, address, code)
    config = read_config(config_path, ctx)
    made, figures = _plan(config_path, config)
    if request:
        from ..distributed.overhead import plan_workers

        figures["workers"] = plan_workers(config, made, request)
    text = json.dumps(figures, indent=2)
    if output is not None:
        write_text(output, text + "\n")
    print(text if as_json else _describe(made, figures))


def _plan(path: Path, config: "Config") -> tuple["Plan", dict[str, Any]]:
    from ..config.build import build_nlp
    from ..memory.measure import rss
    from ..memory.release import release
    from ..pipeline.budget_block import callback_block
    from ..pipeline.corpora import training_views
    from ..pipeline.language import as_bounded
    from ..pipeline.settle import plan_training
    from ..planning.docbins import survey_docbins
    from ..store.costs import build_peak

    nlp = as_bounded(build_nlp(config))
    before, prepare_bytes = rss(), build_peak(nlp.membound.budget)
    views = dict(zip(("train", "dev"), training_views(nlp)))
    if views["train"] is None and callback_block(config) is None:
        raise ConfigError(
            f"{path} has no memory budget to plan for.",
            f"Run: python -m spacy membound adapt-config {path} bounded.cfg",
        )
    train, dev = (
        survey_docbins(nlp.config.interpolate(), role) if view is None else view.stats()
        for role, view in views.items()
    )
    if train is None:
        raise ConfigError(
            f"{path}: found no training documents to plan for. A plan can look into "
            "spacy-membound.Corpus.v1 and spacy.Corpus.v1, but not into another reader.",
            "Give --paths.train. With a reader of your own, training prints its plan as it starts.",
        )
    release()
    # Preparing leaves some memory behind in this process, which training won't have.
    left = rss() - before - sum(stats.index_bytes for stats in (train, dev) if stats)
    first = plan_training(nlp.membound, train, dev, listed=True)
    # Training will have a copy, for rehearsal, of each component that comes with weights.
    copies = sum(part.allocated_bytes for part in first.work.components if part.trained)
    made = first.starting_from(first.work.floor - max(left, 0) + copies)
    # What was measured just now is better than the estimate.
    tokenising = first.work.prepare_peak or (prepare_bytes if train.disk_bytes else 0)
    return made, made.to_json() | {
        "prepare_peak_bytes": prepare_bytes,
        "first_run_peak_bytes": max(tokenising, made.peak_bytes),
    }


def _describe(made: "Plan", figures: dict[str, Any]) -> str:
    rows = [
        (format_bytes(part.n_bytes), part.name + (" (GPU)" if part.on_gpu else ""))
        for part in made.parts
        if part.n_bytes >= KiB
    ]
    rows.append(("", ""))
    rows += [(format_bytes(n), f"in phase {phase}") for phase, n in figures["phases"].items()]
    rows += [
        (format_bytes(figures["prepare_peak_bytes"]), "at most to prepare a new corpus"),
        ("", ""),
        (format_bytes(made.peak_bytes), f"peak, of {format_bytes(made.budget.max_memory)}"),
        (format_bytes(figures["first_run_peak_bytes"]), "peak of a run that has to tokenise first"),
        (format_bytes(figures["smallest_max_memory"]), "the smallest max_memory that works"),
    ]
    if made.budget.max_gpu_memory is not None:
        allowed = format_bytes(made.budget.max_gpu_memory)
        rows += [
            (format_bytes(figures["peak_gpu_bytes"]), f"peak on the GPU, of {allowed}"),
            (format_bytes(figures["smallest_max_gpu_memory"]), "the smallest max_gpu_memory"),
        ]
    rows += [
        (format_bytes(figures["stock_peak_bytes"]), "roughly what stock spaCy would need"),
        (format_bytes(sum(figures["disk_bytes"].values())), "of disk, for stores and pipelines"),
    ]
    if figures["epoch_seconds"] is not None:
        rows.append((format_duration(figures["epoch_seconds"]), "roughly, for an epoch"))
    if figures["seconds"] is not None:
        steps = count(figures["steps"], "step")
        rows.append((format_duration(figures["seconds"]), f"roughly, for all {steps}"))
    verdict = f"✔ It fits. {made.describe_settings()}" if made.fits else f"✘ {made.refusal()}"
    if resources := figures.get("workers"):
        rows += [("", ""), *_worker_rows(resources)]
        if made.fits and not resources["fits"]:
            needed = format_bytes(resources["smallest_max_memory"])
            verdict = f"✘ It fits one process, but a worker needs a max_memory of {needed}."
    return "\n".join([*(f"{size:>10}  {text}".rstrip() for size, text in rows), "", verdict])


def _worker_rows(resources: dict[str, Any]) -> list[tuple[str, str]]:
    texts = {
        "ray_bytes_in_worker": "for Ray in each worker, measured",
        "ray_bytes_in_driver": "for Ray in the driver, measured",
        "ray_service_bytes": "for a private Ray's own processes, measured",
        "worker_peak_bytes": f"peak of each worker, of {format_bytes(resources['max_memory'])}",
        "total_peak_bytes": f"at most in all, with {count(resources['count'], 'worker')}",
    }
    return [(format_bytes(resources[key]), text) for key, text in texts.items() if resources[key]]
