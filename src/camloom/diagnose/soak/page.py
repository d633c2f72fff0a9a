"""A soak's report as one HTML file, with its plots drawn in SVG. It holds no script, and loads nothing."""

import math
from collections.abc import Mapping, Sequence
from html import escape

from camloom.diagnose.report import Report
from camloom.pipeline.health.history import Sample

Lines = Mapping[str, tuple[str, float]]  # a label, with its sample key and a factor
_COLOURS = ("#2563eb", "#dc2626", "#059669", "#d97706", "#7c3aed", "#0891b2", "#db2777", "#65a30d", "#57534e")
_WIDTH, _HEIGHT, _LEFT, _BOTTOM = 520, 190, 52, 22
_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1c1917; background: #fafaf9; max-width: 1120px; margin: 2em auto;
  padding: 0 1em }
h1 { font-size: 1.5em; margin-bottom: 0 } h2 { font-size: 1em; margin: 0 }
td { padding: .15em 1em .15em 0; vertical-align: top } td:first-child { font-weight: 600 }
.wrong { color: #dc2626 } .ok { color: #059669 } .note, p { color: #78716c }
main { display: grid; grid-template-columns: repeat(auto-fit, minmax(420px, 1fr)); gap: 1em; margin-top: 2em }
section { background: white; border: 1px solid #e7e5e4; border-radius: 8px; padding: .8em }
section span { font-size: .85em; margin-right: 1em } svg { display: block; font-size: 11px; fill: #78716c }
"""


def page(report: Report, samples: Sequence[Sample], warm_s: float) -> str:
    stages = dict.fromkeys(key[:-8] for sample in samples for key in sample if key.endswith(".frame_s"))
    plots: dict[str, Lines] = {
        "Frames a second": {name: (f"{name}_per_s", 1) for name in ("processed", "dropped", "skipped")},
        "From packet to event, ms": {name: (f"latency.{name}_s", 1000) for name in ("p50", "p99")},
        "Mean time for a frame, ms": {stage: (f"{stage}.frame_s", 1000) for stage in stages},
        "Longest call, ms": {stage: (f"{stage}.call_max", 1000) for stage in stages},
        "Host memory, MiB": {"with the readers": ("host_bytes", 2**-20)},
        "GPU memory, MiB": {"the whole card": ("gpu_bytes", 2**-20)},
        "Cameras and frames in flight": {"running": ("running", 1), "in flight": ("in_flight", 1)},
        "Threads and descriptors": {name: (name, 1) for name in ("threads", "descriptors")},
        "Longest pause of the garbage collector, ms": {"pause": ("gc_pause_max", 1000)},
        "The machine": {"cores in use": ("cores", 1), "slowing by waits for a core": ("contention", 1)},
    }
    table = "".join(f'<tr><td class="{kind}">{kind}</td><td>{escape(text)}</td></tr>' for kind, text in report.rows())
    kind, verdict = ("ok", "Passed") if report.ok else ("wrong", "Failed")
    return (
        f'<!doctype html><html lang="en"><meta charset="utf-8"><title>camloom soak: {verdict}</title>'
        f'<meta name="viewport" content="width=device-width"><style>{_STYLE}</style>'
        f'<h1 class="{kind}">{verdict}</h1><p>{escape(report.subject)}. The grey stretch is the warm-up.</p>'
        f"<table>{table}</table><main>{''.join(_plot(*each, samples, warm_s) for each in plots.items())}</main></html>"
    )


def _plot(heading: str, lines: Lines, samples: Sequence[Sample], warm_s: float) -> str:
    series = {
        name: [(x["uptime_s"], x[key] * factor) for x in samples if key in x] for name, (key, factor) in lines.items()
    }
    if not (values := [value for points in series.values() for _, value in points]):
        return ""
    # The start's backlog would flatten all that follows, so it may run off the top.
    values = [value for points in series.values() for time_s, value in points if time_s > warm_s] or values
    end_s, step = samples[-1]["uptime_s"], _round_up(max(values) / 4 or 1)
    unit_s, unit = (3600, "h") if end_s > 10_000 else (60, "min") if end_s > 180 else (1, "s")

    def at(time_s: float, value: float) -> tuple[float, float]:
        across, up = (_WIDTH - _LEFT - 16) * time_s / end_s, (_HEIGHT - _BOTTOM - 8) * min(value / (4 * step), 1)
        return round(_LEFT + across, 1), round(_HEIGHT - _BOTTOM - up, 1)

    shapes = [
        f'<rect x="{_LEFT}" y="8" width="{at(warm_s, 0)[0] - _LEFT}" height="{_HEIGHT - _BOTTOM - 8}" fill="#f5f5f4"/>'
    ]
    for level in range(5):
        y = at(0, level * step)[1]
        shapes.append(f'<path d="M{_LEFT} {y}H{_WIDTH - 16}" stroke="#e7e5e4"/>')
        shapes.append(f'<text x="{_LEFT - 6}" y="{y + 4}" text-anchor="end">{level * step:,g}</text>')
    tick = _round_up(end_s / unit_s / 6)
    for time in (index * tick for index in range(int(end_s / unit_s / tick) + 1)):
        shapes.append(
            f'<text x="{at(time * unit_s, 0)[0]}" y="{_HEIGHT - 5}" text-anchor="middle">{time:g} {unit}</text>'
        )
    legend = ""
    for index, (name, points) in enumerate(series.items()):
        colour, path = _COLOURS[index % len(_COLOURS)], " ".join("{},{}".format(*at(*point)) for point in points)
        shapes.append(f'<polyline points="{path}" fill="none" stroke="{colour}" stroke-width="1.4"/>')
        legend += f'<span style="color:{colour}">{escape(name)}</span> '
    return f'<section><h2>{heading}</h2>{legend}<svg viewBox="0 0 {_WIDTH} {_HEIGHT}">{"".join(shapes)}</svg></section>'


def _round_up(value: float) -> float:
    power = 10.0 ** math.floor(math.log10(value))
    return next(factor * power for factor in (1, 2, 2.5, 5, 10) if factor * power >= value)
