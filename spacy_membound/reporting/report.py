"""One self-contained HTML page about a run. It has no scripts and loads nothing."""

import math
from collections.abc import Iterable, Sequence
from html import escape
from importlib.resources import files
from statistics import median

from ..units import count, format_bytes, format_duration
from .charts import (
    MAX_POINTS,
    Chart,
    Point,
    bytes_axis,
    legend,
    line_chart,
    short_number,
    time_axis,
)
from .history import History, Span
from .log import Event

_PHASES = ("train", "evaluate", "save", "initialize", "prepare")
_SHOWN_SCORES = ("cats_accuracy", "cats_macro_f", "cats_micro_f", "cats_macro_auc")
_MAX_SERIES = 5
_MAX_ROWS = 15
_MAX_LABEL = 24


def render_report(history: History, name: str) -> str:
    style = files(__package__).joinpath("report.css").read_text(encoding="utf8")
    best = history.best
    sections = [
        _summary(history),
        _memory(history, "Host memory", "host", "max_memory"),
        _memory(history, "GPU memory", "gpu", "max_gpu_memory"),
        f'<div class="panels">{"".join(_curves(history))}</div>',
        _confusion(best) if best and "confusion" in best else "",
        _evaluations(history),
    ]
    return (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>Training run: {escape(name)}</title><style>{style}</style></head>\n"
        f"<body><h1>{escape(name)}</h1>\n"
        + "\n".join(filter(None, sections))
        + "\n</body></html>\n"
    )


def _summary(history: History) -> str:
    start, best = history.starts[-1], history.best
    last = history.steps[-1] if history.steps else {"step": -1, "words": 0}
    peak = max((span.host for span in history.memory), default=0)
    budget = start["max_memory"]
    speeds = [speed for _, speed in _speeds(history)]
    resumes = len(history.starts) - 1
    cards = [
        (
            "Best score",
            f"{best['score']:.4f}" if best else "–",
            f"at step {best['step']:,}" if best else "not evaluated yet",
        ),
        (
            "Peak memory of one process" if start.get("per_process") else "Peak memory",
            format_bytes(peak),
            f"{peak / budget:.0%} of {format_bytes(budget)}" if budget else "no budget was set",
        ),
        ("Training speed", f"{median(speeds):,.0f}" if speeds else "–", "tokens a second, median"),
        (
            "Running time",
            format_duration(history.seconds),
            f"{count(last['step'] + 1, 'step')}, {short_number(last['words'])} tokens",
        ),
    ]
    facts = [history.status.capitalize(), " → ".join(start["pipeline"])]
    facts += [f"resumed {count(resumes, 'time')}"] if resumes else []
    cells = "".join(
        f"<div><span>{title}</span><b>{value}</b><span>{note}</span></div>"
        for title, value, note in cards
    )
    return f'<p>{escape(" · ".join(facts))}</p><div class="cards">{cells}</div>'


def _memory(history: History, title: str, kind: str, limit: str) -> str:
    spans = [span for span in history.memory if getattr(span, kind) is not None]
    if not spans:
        return ""
    peaks: dict[str, int] = {}
    for span in spans:
        peaks[span.phase] = max(peaks.get(span.phase, 0), getattr(span, kind))
    peak = max(peaks.values())
    lines = {"budget": limit, "plan": "planned_bytes"} if kind == "host" else {"budget": limit}
    # A budget far above the peak would flatten the chart. The legend still gives it.
    levels = [start[key] or 0 for start in history.starts for key in lines.values()]
    top = 1.08 * max([peak, *(level for level in levels if level <= 8 * peak)])
    chart = Chart(time_axis(history.seconds), bytes_axis(top), width=1000, height=260)
    bars = _thin_spans(spans, kind)
    styles = {phase: f"c{_PHASES.index(phase)}" if phase in _PHASES else "c5" for phase in peaks}
    for phase in sorted(peaks, key=styles.__getitem__):
        own = [(bar.start, bar.end, getattr(bar, kind)) for bar in bars if bar.phase == phase]
        chart.bars(own, styles[phase])
    entries = [(styles[phase], f"{phase}: {format_bytes(size)}") for phase, size in peaks.items()]
    ends = [*(start["at"] for start in history.starts[1:]), history.seconds]
    for style, key in lines.items():
        for start, end in zip(history.starts, ends):
            if start[key] and start[key] <= top:
                chart.line([(start["at"], start[key]), (end, start[key])], style)
        if level := history.starts[-1][key]:
            note = "" if level <= top else " (above the chart)"
            entries.append((style, f"{style}: {format_bytes(level)}{note}"))
    for start in history.starts[1:MAX_POINTS]:
        chart.line([(start["at"], 0), (start["at"], top)], "resume")
    entries += [("resume", "resumed")] if len(history.starts) > 1 else []
    body = chart.svg(f"{title} over time, by phase") + legend(entries)
    return _section(title, "Over running time. The legend gives each phase's peak.", body)


def _thin_spans(spans: Sequence[Span], kind: str) -> list[Span]:
    """Merge neighbours down to a few hundred, keeping the highest and its phase."""
    width = spans[-1].end / (2 * MAX_POINTS)
    merged = [spans[0]]
    for span in spans[1:]:
        last = merged[-1]
        if span.end - last.start > width and last.end - last.start >= width / 2:
            merged.append(span)
        else:
            higher = max(last, span, key=lambda candidate: getattr(candidate, kind))
            merged[-1] = higher._replace(start=last.start, end=span.end)
    return merged


def _speeds(history: History) -> list[tuple[float, float]]:
    timed = [event for event in history.steps if event["tokens_per_second"] and event["step"] > 0]
    return [(event["step"], event["tokens_per_second"]) for event in timed]


def _score_names(history: History) -> list[str]:
    """The scores that the config weighs, and then the usual ones. Only those in 0 to 1."""
    found = {name for event in history.evaluations for name in event["scores"]} - {"speed"}
    names = dict.fromkeys([*history.starts[-1]["score_names"], *_SHOWN_SCORES])
    return [name for name in names if name in found][:_MAX_SERIES]


def _curves(history: History) -> Iterable[str]:
    last_step = history.steps[-1]["step"] if history.steps else 0
    evaluations = history.evaluations
    # Equal curves would hide each other, and cats_score is always one of the others.
    names: dict[tuple[Point, ...], list[str]] = {}
    for name in _score_names(history):
        values = ((event["step"], event["scores"].get(name)) for event in evaluations)
        names.setdefault(tuple(point for point in values if point[1] is not None), []).append(name)
    scores = {" = ".join(equal): curve for curve, equal in names.items()}
    if scores:
        key = legend((f"c{i}", name) for i, name in enumerate(scores))
        chart = line_chart(scores, "Scores by step", last_step)
        yield _section("Scores", "On the dev corpus, by step.", chart + key)
    if speeds := _speeds(history):
        chart = line_chart({"tokens a second": speeds}, "Speed by step", last_step)
        yield _section("Speed", "Tokens a second while training, by step.", chart)
    for name, points in history.losses().items():
        chart = line_chart({"loss": points}, f"Loss of {name} by step", last_step)
        yield _section(f"Loss of {name}", "The mean for one update, by step.", chart)


def _confusion(best: Event) -> str:
    confusion = best["confusion"]
    labels, n_labels = confusion["labels"], confusion["n_labels"]
    is_cut = n_labels > len(labels)
    columns = [*map(_label, labels), *(["<em>others</em>"] if is_cut else [])]
    head = "".join(f"<th><span>{column}</span></th>" for column in columns)
    rows = []
    for i, (label, counts) in enumerate(zip(labels, confusion["matrix"])):
        total = sum(counts)
        cells = "".join(_cell(int(n), total, i == j) for j, n in enumerate(counts[: len(columns)]))
        recall = f"{counts[i] / total:.0%}" if total else "–"
        rows.append(f"<tr><th>{_label(label)}</th>{cells}<td>{recall}</td></tr>")
    matrix = (
        f'<div class="scroll"><table class="matrix"><thead><tr><td></td>{head}'
        f"<th><span><em>recall</em></span></th></tr></thead>{''.join(rows)}</table></div>"
    )
    mistakes = [[_label(gold), _label(guess), f"{n:,}"] for gold, guess, n in confusion["mistakes"]]
    listed = _table(["True", "Predicted", "Documents"], mistakes, "mistakes") if mistakes else ""
    note = (
        f"Of the best model, at step {best['step']:,}. True labels are rows, predictions columns."
    )
    if is_cut:
        note += f" These are the {len(labels)} most frequent of {n_labels:,} labels."
    if mistakes:
        note += " The list has the commonest mistakes."
    return _section("Confusion matrix", note, f'<div class="pair">{matrix}{listed}</div>')


def _cell(n: int, total: int, is_right: bool) -> str:
    if not n:
        return '<td class="zero">·</td>'
    shade = 0.08 + 0.52 * math.sqrt(n / total)
    return f'<td class="{"right" if is_right else "wrong"}" style="--a:{shade:.2f}">{n:,}</td>'


def _label(label: str) -> str:
    if len(label) <= _MAX_LABEL:
        return escape(label)
    # Long labels often differ only at their end.
    half = _MAX_LABEL // 2
    short = f"{label[:half]}…{label[1 - half :]}"
    return f'<abbr title="{escape(label[:200])}">{escape(short)}</abbr>'


def _evaluations(history: History) -> str:
    evaluations, best, names = history.evaluations, history.best, _score_names(history)
    if not evaluations:
        return ""
    every = math.ceil(len(evaluations) / _MAX_ROWS)
    rows = [
        [
            f"{event['step']:,}" + (" <b>best</b>" if event is best else ""),
            f"{event['epoch']:,}",
            *(
                _or_dash(value, ".4f")
                for value in [event["score"], *map(event["scores"].get, names)]
            ),
            _or_dash(event["tokens_per_second"], ",.0f"),
            format_bytes(event["host"]) if event["host"] else "–",
        ]
        for i, event in enumerate(evaluations)
        if i % every == 0 or event is best or event is evaluations[-1]
    ]
    header = ["Step", "Epoch", "Score", *map(escape, names), "Tokens/s", "Peak memory"]
    note = "" if every == 1 else f"{len(rows)} of {len(evaluations):,}. The log has them all."
    return _section("Evaluations", note, _table(header, rows, "evaluations"))


def _or_dash(value: float | None, spec: str) -> str:
    return "–" if value is None else format(value, spec)


def _table(header: Sequence[str], rows: Iterable[Sequence[str]], style: str) -> str:
    """The cells are HTML."""
    head = "".join(f"<th>{cell}</th>" for cell in header)
    body = "".join(f"<tr>{''.join(f'<td>{cell}</td>' for cell in row)}</tr>" for row in rows)
    table = f'<table class="list {style}"><thead><tr>{head}</tr></thead>{body}</table>'
    return f'<div class="scroll">{table}</div>'


def _section(title: str, note: str, body: str) -> str:
    return f"<section><h2>{escape(title)}</h2><p>{escape(note)}</p>{body}</section>"
