"""Draw docs/memory.svg from the results of memory.py and, if they are there, reference.py."""

import argparse
import json
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter

from spacy_membound.units import GiB, MiB, format_bytes

from .measure import RESULTS, ROOT
from .memory import SYSTEMS

COLOURS = {"stock": "#c2410c", "streamed": "#a16207", "ours": "#1d4ed8", "neutral": "#555555"}
MEASURED: dict[str, Any] = {"marker": "o", "markersize": 5}
EXTRAPOLATED: dict[str, Any] = {**MEASURED, "linestyle": "--", "markerfacecolor": "white"}
REFERENCE: dict[str, Any] = {"marker": "D", "markersize": 6, "linestyle": "none"}
Y_TICKS = {128 * MiB: "128 MiB", 512 * MiB: "512 MiB"} | {n * GiB: f"{n} GiB" for n in (2, 8, 32)}


def draw_panel(axes: Axes, points: list[dict[str, Any]], reach: int, budget: int) -> None:
    """Draw each system, and carry stock's last two points on linearly to `reach` tokens."""
    lines = {s: [(p["tokens"], p[s]) for p in points if p[s]] for s in SYSTEMS}
    (x0, y0), (x1, y1) = lines["stock"][-2:]
    if reach > x1:
        xs = [x1 * (reach / x1) ** (i / 10) for i in range(11)]
        ys = [y1 + (x - x1) * (y1 - y0) / (x1 - x0) for x in xs]
        axes.plot(xs, ys, color=COLOURS["stock"], markevery=[10], **EXTRAPOLATED)
        label(axes, f"about {ys[-1] / GiB:.0f} GiB", (reach, ys[-1]), "stock", (-8, 2), "right")
    for system, line in lines.items():
        axes.plot(*zip(*line), color=COLOURS[system], **MEASURED)
    label(axes, format_bytes(y1), (x1, y1), "stock", (-6, 4), "right")
    label(axes, format_bytes(lines["ours"][-1][1]), lines["ours"][-1], "ours", (0, -15))
    axes.axhline(budget, color=COLOURS["neutral"], linestyle=":", linewidth=1)
    axes.set(xscale="log", yscale="log", ylim=(110 * MiB, 128 * GiB))
    axes.margins(x=0.1)
    axes.set_yticks(list(Y_TICKS), list(Y_TICKS.values()))
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.minorticks_off()
    axes.grid(axis="y", color="#eeeeee")
    axes.spines[["top", "right"]].set_visible(False)


def label(
    axes: Axes, text: str, point: tuple, system: str, offset: tuple, align: str = "center"
) -> None:
    axes.annotate(
        text, point, offset, textcoords="offset points", ha=align, color=COLOURS[system], size=9
    )


def draw(memory: dict[str, Any], reference: dict[str, Any] | None) -> Figure:
    figure = Figure(figsize=(9, 4), layout="constrained")
    corpus, length = figure.subplots(1, 2, sharey=True)
    budget = memory["budget_bytes"]
    largest = reference["tokens"]["train"] if reference else memory["corpus"][-1]["tokens"]
    draw_panel(corpus, memory["corpus"], largest, budget)
    draw_panel(length, memory["length"], memory["length"][-1]["tokens"], budget)
    corpus.set(title="Corpus size", xlabel="Training tokens", ylabel="Peak memory")
    length.set(title="Document length", xlabel="Tokens per document")
    keys: list[tuple[str, str, dict[str, Any]]] = [
        ("Stock spaCy, measured", "stock", MEASURED),
        ("Stock spaCy, extrapolated", "stock", EXTRAPOLATED),
        ("Stock spaCy, streaming shards", "streamed", MEASURED),
        ("spacy-membound, measured", "ours", MEASURED),
    ]
    if reference:
        point = (largest, reference["peak_bytes"])
        corpus.plot(*point, color=COLOURS["ours"], **REFERENCE)
        label(corpus, format_bytes(point[1]), point, "ours", (0, -15))
        keys.append(("Reference workload, with vectors", "ours", REFERENCE))
    keys.append((f"Budget, {format_bytes(budget)}", "neutral", {"linestyle": ":"}))
    handles = [Line2D([], [], label=name, color=COLOURS[c], **style) for name, c, style in keys]
    figure.legend(handles=handles, loc="outside lower center", ncols=3, frameon=False)
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--results", type=Path, default=RESULTS, help="the folder of results")
    parser.add_argument("--output", type=Path, default=ROOT / "docs" / "memory.svg")
    args = parser.parse_args()
    results = {path.stem: json.loads(path.read_text()) for path in args.results.glob("*.json")}
    if "memory" not in results:
        raise SystemExit(f"{args.results} has no memory.json. Run: python -m benchmarks.memory")
    # Without a date and with fixed ids, the same results give the same file.
    with matplotlib.rc_context({"svg.hashsalt": "memory"}):
        figure = draw(results["memory"], results.get("reference"))
        figure.savefig(args.output, metadata={"Date": None})


if __name__ == "__main__":
    main()
