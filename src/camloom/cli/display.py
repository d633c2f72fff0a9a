"""What a run looks like: a bar for files, a table for streams, plain lines for logs, and the summary."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING

from rich import box
from rich.console import Console, RenderableType
from rich.live import Live
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn
from rich.table import Table
from rich.text import Text

if TYPE_CHECKING:
    from camloom.facade import Pipeline
    from camloom.pipeline.stats import CameraStats

log = logging.getLogger("camloom")
Stats = Mapping[str, "CameraStats"]
_MAX_ROWS = 16  # drawing holds the GIL, so hundreds of rows would slow the cameras
_LOG_EVERY_S = 30.0
_STYLES = {"running": "green", "finished": "green", "connecting": "yellow", "reconnecting": "red", "failed": "red"}


class _Rates:
    """Frames a second for each camera, over the last few readings."""

    def __init__(self, readings: int) -> None:
        self._history: deque[tuple[float, Stats]] = deque([(time.monotonic(), {})], readings)

    def update(self, stats: Stats) -> dict[str, float]:
        now = time.monotonic()
        then, old = self._history[0]
        self._history.append((now, stats))
        span = max(now - then, 1e-3)
        return {
            name: max(new.processed - (old[name].processed if name in old else 0), 0) / span
            for name, new in stats.items()
        }


@contextmanager
def progress(console: Console, pipeline: "Pipeline") -> Iterator[None]:
    if console.is_terminal:
        view = _View(pipeline.stats)
        with Live(console=console, get_renderable=view.draw, refresh_per_second=2, transient=True):
            yield
        return
    done = threading.Event()
    thread = threading.Thread(target=_log_lines, args=(pipeline, done), name="camloom-log", daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


class _View:
    def __init__(self, read: Callable[[], Stats]) -> None:
        self._read, self._rates = read, _Rates(8)
        speed = TextColumn("frames, {task.fields[rate]:,.0f} a second")
        self._bar = Progress(BarColumn(), MofNCompleteColumn(), speed, TimeRemainingColumn())
        self._task = self._bar.add_task("", total=None, rate=0)

    def draw(self) -> RenderableType:
        stats = self._read()
        rates = self._rates.update(stats)
        if any(camera.live for camera in stats.values()):
            return _table(stats, rates)
        done = sum(camera.processed + camera.skipped for camera in stats.values())
        totals = [x.received if x.state in ("finished", "failed") else x.total for x in stats.values()]
        total = None if None in totals else max(sum(filter(None, totals)), done)
        self._bar.update(self._task, completed=done, total=total, rate=sum(rates.values()))
        return self._bar.get_renderable()


def _log_lines(pipeline: "Pipeline", done: threading.Event) -> None:
    before = 0
    while not done.wait(_LOG_EVERY_S):
        stats, health = pipeline.stats(), pipeline.health()
        totals = health.totals
        running = sum(camera.state == "running" for camera in stats.values())
        rate, before = f"{(totals['processed'] - before) / _LOG_EVERY_S:,.1f}", totals["processed"]
        so_far = _totals(totals) + "".join(f"; {name} lost {x.lost:,}" for name, x in health.sinks.items() if x.lost)
        log.info("%s frames/s, %d of %d cameras running; so far %s", rate, running, len(stats), so_far)


def _table(stats: Stats, rates: Mapping[str, float]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, caption_justify="left")
    for title in ("camera", "state", "video"):
        table.add_column(title, no_wrap=True, max_width=36)
    for title in ("frames/s", "frames", "dropped", "errors"):
        table.add_column(title, justify="right")
    troubled_first = sorted(stats, key=lambda name: (stats[name].problem is None, not stats[name].dropped))
    shown = set(troubled_first[:_MAX_ROWS])
    for name, camera in stats.items():
        if name in shown:
            numbers = f"{rates[name]:,.1f}", f"{camera.processed:,}", f"{camera.dropped:,}", f"{camera.errors:,}"
            table.add_row(Text(name), Text(camera.state, _STYLES[camera.state]), Text(camera.video), *numbers)
    if len(stats) > _MAX_ROWS:
        table.caption = f"{_MAX_ROWS} of {len(stats)} cameras; {sum(rates.values()):,.0f} frames/s in all"
    return table


def _totals(totals: Mapping[str, int]) -> str:
    processed, dropped, errors = (totals[key] for key in ("processed", "dropped", "errors"))
    losses = [f"{count:,} {what}" for count, what in ((dropped, "dropped"), (errors, "damaged")) if count]
    return f"{processed:,} frames" + (f" ({', '.join(losses)})" if losses else "")


def summarise(console: Console, pipeline: "Pipeline", elapsed_s: float) -> None:
    stats, health = pipeline.stats(), pipeline.health()
    totals = health.totals
    down = [name for name, camera in stats.items() if camera.state == "reconnecting"]
    processed = totals["processed"]
    if not processed and not any(camera.live for camera in stats.values()):
        return  # the error says it all
    if console.is_terminal:
        console.print(_table(stats, {name: camera.processed / elapsed_s for name, camera in stats.items()}))
    for name in down[:_MAX_ROWS]:
        log.warning('camera "%s" was down at the end: %s', name, stats[name].problem)
    for warning in health.warnings:
        log.warning("%s", warning)
    cameras = f"{len(stats)} camera{'s' * (len(stats) != 1)}"
    speed = f"{elapsed_s:,.1f} s, {processed / elapsed_s:,.1f} frames/s"
    console.print(f"camloom: {_totals(totals)} from {cameras} in {speed}", soft_wrap=True)
    for name, delivery in health.sinks.items():
        is_short = delivery.lost or delivery.waiting
        kept = f", {delivery.waiting:,} kept for the next run" if delivery.waiting else ""
        why = f" ({delivery.problem})" if is_short and delivery.problem else ""
        line = f"camloom: {name}: {delivery.sent:,} frames sent, {delivery.lost:,} lost{kept}{why}"
        console.print(line, style="yellow" if is_short else None, soft_wrap=True)
