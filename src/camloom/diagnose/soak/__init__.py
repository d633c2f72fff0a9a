"""A soak test: the user's pipeline on simulated cameras that fail, judged by its trends."""

import itertools
import logging
import random
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

from camloom.diagnose.report import Finding, Report
from camloom.diagnose.simulation import Simulation
from camloom.diagnose.soak import verdict
from camloom.diagnose.soak.audit import Audit
from camloom.diagnose.soak.holdings import Holdings
from camloom.diagnose.soak.page import page
from camloom.diagnose.trial import Consumer, Trial
from camloom.errors import ArgumentError
from camloom.facade import Pipeline
from camloom.files import saving
from camloom.pipeline.health import Health
from camloom.pipeline.health.drift import title
from camloom.pipeline.health.history import RECENT
from camloom.pipeline.hooks.user_code import HANG_S, UserCode
from camloom.runtime import checks
from camloom.video.limits import MAX_CAMERAS

log = logging.getLogger("camloom")
SHORTEST_S, DEFAULT_S, DEFAULT_CAMERAS = 10, 600, 8
_CHECKPOINTS = 24
_RECONNECT_S, _OPENING_S = 5, 60
Watcher = Callable[[Pipeline], object]


def soak(trial: Trial, cameras: int | None, faults: bool, path: Path | None, started: Watcher = id) -> Report:
    """`started` is given the pipeline when it begins to run. Stopping that ends the soak early, with a verdict."""
    duration_s = trial.duration_s(DEFAULT_S)
    if duration_s < SHORTEST_S:
        raise ArgumentError(f"the duration is {duration_s:g} s; a soak needs at least {SHORTEST_S} to see a trend")
    default = len(trial.sources) if len(trial.sources) > 1 else DEFAULT_CAMERAS
    count = checks.integer("cameras", default if cameras is None else cameras, 1, MAX_CAMERAS)
    # About one fault for each camera in two minutes, but every kind even in the shortest soak.
    every_s = min(max(120 / count, 1), duration_s / 10) if faults else 0
    stall_s = 1.2 * trial.settings.timeout
    with ExitStack() as stack:
        stack.enter_context(_without_camera_notices())
        pipeline = stack.enter_context(trial.open())
        simulation = stack.enter_context(closing(Simulation(trial.footage, every_s, stall_s)))
        holdings = [stack.enter_context(closing(Holdings(code))) for code in pipeline.user_code]
        report = Report(f"a soak of {count} cameras of {trial.footage}, with {pipeline.engine}")
        run = _Soak(pipeline, trial.cameras(simulation.url), count, holdings)
        started(pipeline)
        run.go(duration_s, 4 * every_s, trial.footage.keyframe_interval_s)
        health = pipeline.health()
    samples = pipeline.history(whole=health.uptime_s >= RECENT)
    judged = [sample for sample in samples if run.warm_s < sample["uptime_s"] <= run.end_s]
    _judge_user_code(report, health, pipeline.user_code, run.hung)
    if len(judged) < 5 and report.ok:
        report.findings.append(Finding("short", "the soak", "it ended too early for a trend to be seen"))
    elif len(judged) >= 5:
        verdict.judge_resources(report, judged, holdings)
        verdict.judge_speed(report, judged)
        # Two faults in a row may hit one camera.
        back_s = 2 * (stall_s + _RECONNECT_S + trial.footage.keyframe_interval_s) + 1 / min(
            filter(None, trial.caps), default=1
        )
        if not run.hung:
            run.audit.judge(report, pipeline.health().totals, simulation.done.get("frames", 0), judged, back_s)
    _describe(report, run, health, simulation.done)
    if path:
        with saving(path, "the report") as partial:
            partial.write_text(page(report, samples, run.warm_s), encoding="utf-8")
    return report


class _Soak:
    def __init__(
        self, pipeline: Pipeline, cameras: Iterator[tuple[str, dict[str, Any]]], count: int, holdings: list[Holdings]
    ) -> None:
        self._pipeline, self._cameras, self._holdings = pipeline, cameras, holdings
        self.audit, self.replaced, self.hung = Audit(), 0, False
        self.warm_s = self.end_s = 0.0
        self.at_warm: Health | None = None
        for name, camera in itertools.islice(cameras, count):
            pipeline.add_camera(name, **camera)

    def go(self, duration_s: float, churn_every_s: float, keyframe_interval_s: float) -> None:
        """The warm-up comes on top of the duration. Memory pools fill in it."""
        consumer, start, chance = Consumer(self._pipeline, self.audit.take), time.monotonic(), random.Random(0)
        # Hundreds of decoders take many seconds to open. The last few cameras may have met a fault.
        while time.monotonic() - start < _OPENING_S + keyframe_interval_s and consumer.wait(0.25):
            cameras = self._pipeline.stats().values()
            raised = any(code.timer.errors for code in self._pipeline.user_code)  # then frames may never come out
            if sum(camera.processed > 0 for camera in cameras) >= 0.9 * len(cameras) or raised or self._is_over():
                break
        self.warm_s = time.monotonic() - start + min(max(duration_s / 10, 3), 300)
        end_s, checkpoint_s = self.warm_s + duration_s, self.warm_s
        while self.end_s < end_s and not self._is_over() and consumer.wait(min(1, end_s - self.end_s)):
            self.end_s, stats = time.monotonic() - start, self._pipeline.stats()
            self.audit.watch(stats)
            if churn_every_s and self.end_s > churn_every_s * (self.replaced + 1) and stats:
                self._pipeline.remove_camera(chance.choice(list(stats)))
                name, camera = next(self._cameras)
                self._pipeline.add_camera(name, **camera)
                self.replaced += 1
            if self.end_s >= checkpoint_s:
                # Often at first, in case the soak is ended early.
                checkpoint_s += max(min(duration_s / _CHECKPOINTS, (checkpoint_s - self.warm_s) / 2), 1)
                self.at_warm = self.at_warm or self._pipeline.health()
                for each in self._holdings:
                    each.checkpoint(self.end_s)
        self.hung = not consumer.finish()

    def _is_over(self) -> bool:
        """After a hang, the verdict is certain."""
        return self._pipeline.stopping or any(code.hangs for code in self._pipeline.user_code)


def _judge_user_code(report: Report, health: Health, user_code: list[UserCode], hung: bool) -> None:
    for code in (code for code in user_code if code.hangs and not health.faults):
        report.findings.append(Finding("hang", title(code.stage), f"it hung for over {HANG_S:g} s, where the log says"))
    for text in health.faults or ["it did not end when it was stopped"] * hung:
        report.findings.append(Finding("hang", "the pipeline", text))
    for stage, timing in health.stages.items():
        if timing.errors:
            report.findings.append(
                Finding("error", title(stage), f"it raised {timing.errors:,} times, as the log says")
            )


def _describe(report: Report, run: _Soak, health: Health, done: dict[str, int]) -> None:
    injected = [f"{count:,} {name}" for name, count in done.items() if name != "frames"]
    faults = ", ".join([*injected, f"{run.replaced:,} cameras replaced"]) if injected else "no faults"
    report.notes.append(f"{health.totals['processed']:,} frames in {run.end_s:,.0f} s, with {faults}")
    if run.at_warm and health.latency.calls > run.at_warm.latency.calls:
        p50, p99 = (1000 * health.latency.quantile(share, run.at_warm.latency) for share in (0.5, 0.99))
        dropped = health.totals["dropped"] - run.at_warm.totals["dropped"]
        report.notes.append(
            f"after the warm-up: {dropped:,} dropped; packet to event within {p50:,.1f} ms at p50, {p99:,.1f} at p99"
        )


@contextmanager
def _without_camera_notices() -> Iterator[None]:
    """Faults that were injected on purpose are no news."""

    def is_news(record: logging.LogRecord) -> bool:
        return not str(record.msg).startswith(('camera "%s" is down', 'camera "%s" is back'))

    log.addFilter(is_news)
    try:
        yield
    finally:
        log.removeFilter(is_news)
