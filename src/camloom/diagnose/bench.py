"""How many cameras a machine holds, and which stage limits it.

Files first run as fast as they can, which gives the limit and the stages' shares. Then that many live cameras are
tried, less some headroom, and fewer until they lose no frames.
"""

import itertools
import logging
import math
import statistics
import tempfile
import time
from contextlib import closing
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from camloom.devices import cpu_count
from camloom.diagnose.simulation import Footage, Simulation
from camloom.diagnose.trial import Consumer, Trial
from camloom.errors import CamloomError
from camloom.facade import Pipeline
from camloom.pipeline.health import Health
from camloom.pipeline.health.drift import title
from camloom.video.limits import MAX_CAMERAS

log = logging.getLogger("camloom")
DEFAULT_S = 10.0
_SHARES = (0.9, 0.8, 0.7, 0.55, 0.4, 0.25)  # of the limit, for the live cameras
_MOST_DROPPED, _LONGEST_DELAY_S = 0.005, 0.5
_FILE_BYTES, _FILE_FRAMES = 64 << 20, 20_000
_IN_WORKERS = ("decode", "preprocess", "inference", "head", "objects", "track", "zones")
_SATURATED = 0.8
_ADVICE = {
    "decode": "a smaller or lower-rate stream from the cameras would help",
    "inference": "max_fps, a smaller model or a smaller input_size would help",
    "video": "drawing and encoding --video is done on the CPU",
}


@dataclass(frozen=True)
class Capacity:
    subject: str
    rate: float  # the cameras' frames a second, at the most
    fps: float
    limit: str  # a stage
    stages: dict[str, tuple[float, float]]  # seconds for a frame, and threads kept busy
    cameras: int  # that were tried live and held; 0 if not even one did
    p99_s: float

    def __str__(self) -> str:
        held = f"{self.cameras:,} camera{'s' * (self.cameras > 1)}"
        held += f", with packet to event within {1000 * self.p99_s:.3g} ms at p99"
        if not self.cameras:
            held = f"not even one camera without dropping frames; try --max-fps {min(self.rate, self.fps) / 2:.2g}"
        advice = f"; {_ADVICE[self.limit]}" if self.limit in _ADVICE else ""
        lines = [self.subject, f"  holds  {held}{' (the most in one pipeline)' * (self.cameras == MAX_CAMERAS)}"]
        lines += [f"  limit  {title(self.limit)}, at {self.rate:,.0f} frames/s{advice}", ""]
        lines.append(f"  {'stage':24}{'ms a frame':>12}{'threads busy':>14}")
        return "\n".join(
            lines + [f"  {name:24}{1000 * x:12.3f}{busy:14.2f}" for name, (x, busy) in self.stages.items()]
        )


class _Stopped(CamloomError):
    """The pipeline was stopped before the benchmark was through."""


def bench(trial: Trial) -> Capacity:
    duration_s, footage = trial.duration_s(DEFAULT_S), trial.footage
    with trial.open() as pipeline, tempfile.TemporaryDirectory() as folder:
        run = _Bench(pipeline, trial)
        log.info("running files as fast as they go, for %g s", duration_s)
        before, after, waiting = run.saturate(_long_file(footage, Path(folder)), duration_s)
        span_s = after.uptime_s - before.uptime_s
        rate = sum(after.totals[name] - before.totals[name] for name in ("processed", "skipped")) / span_s
        spent = {
            name: (x.seconds - before.stages[name].seconds, x.frames - before.stages[name].frames)
            for name, x in after.stages.items()
        }
        stages = {name: (seconds / frames, seconds / span_s) for name, (seconds, frames) in spent.items() if frames}
        limit = _limit(pipeline, before, after, stages, waiting)
        cameras, p99_s = 0, 0.0
        with closing(Simulation(footage)) as simulation:
            for count in dict.fromkeys(min(max(int(share * rate / footage.fps), 1), MAX_CAMERAS) for share in _SHARES):
                log.info("trying %d live cameras", count)
                dropped, p99_s = run.live(simulation.url, count, duration_s, footage.keyframe_interval_s)
                if dropped <= _MOST_DROPPED and p99_s <= _LONGEST_DELAY_S:
                    cameras = count
                    break
            run.remove_all()
            run.consumer.finish()
        return Capacity(f"{footage}, with {pipeline.engine}", rate, footage.fps, limit, stages, cameras, p99_s)


def _long_file(footage: Footage, folder: Path) -> Path:
    """A clip would be through in a moment, and the time would go into opening decoders."""
    size = sum(len(packet.data) for packet in footage.packets)
    times = max(min(_FILE_BYTES // size, _FILE_FRAMES // len(footage.packets)), 1)
    with (folder / "footage.ts").open("wb") as file:
        file.writelines(footage.transport_stream(times))
    return folder / "footage.ts"


class _Bench:
    def __init__(self, pipeline: Pipeline, trial: Trial) -> None:
        self._pipeline, self.consumer, self._cameras = pipeline, Consumer(pipeline), cache(trial.cameras)

    def _keep(self, source: str | Path, count: int, seconds: float) -> float:
        """Run that many cameras for a while, replacing those that end. Returns how many frames waited, on average."""
        end, waiting = time.monotonic() + seconds, []
        while True:
            stats = self._pipeline.stats()
            going = [name for name, camera in stats.items() if camera.state not in ("finished", "failed")][:count]
            for name in stats.keys() - going:
                self._pipeline.remove_camera(name)
            for name, camera in itertools.islice(self._cameras(source), count - len(going)):
                self._pipeline.add_camera(name, **camera)
            waiting.append(sum(camera.waiting for camera in stats.values()))
            if (left := end - time.monotonic()) <= 0:
                return statistics.mean(waiting)
            if not self.consumer.wait(min(left, 0.25)):
                raise _Stopped("the benchmark was stopped before it had a result")

    def remove_all(self) -> None:
        self._keep("", 0, 0)

    def _is_opening(self) -> bool:
        """Behind a probe or head that raises, a camera's first frame may never come out."""
        raised = any(code.timer.errors for code in self._pipeline.user_code if not code.stage.startswith("sink:"))
        return not raised and not all(camera.processed for camera in self._pipeline.stats().values())

    def _backlog(self) -> int:
        return sum(camera.in_flight for camera in self._pipeline.stats().values())

    def saturate(self, file: Path, duration_s: float) -> tuple[Health, Health, float]:
        count = max(4, cpu_count()) if self._pipeline.engine.gpu is None else 64
        self._keep(file, count, 2)
        deadline = time.monotonic() + 60
        while self._is_opening() and time.monotonic() < deadline:
            self._keep(file, count, 0.5)
        before, waiting = self._pipeline.health(), self._keep(file, count, duration_s)
        after = self._pipeline.health()
        self.remove_all()
        if after.totals["processed"] == before.totals["processed"]:
            cause = "; ".join(after.faults + after.warnings) or "give a longer --duration"
            raise _Stopped(f"no frame came out in {duration_s:g} s; {cause}")
        return before, after, waiting

    def live(self, url: str, count: int, duration_s: float, keyframe_interval_s: float) -> tuple[float, float]:
        """The share of the wanted frames that is lost, and the 99th percentile of latency."""
        deadline = time.monotonic() + 30 + keyframe_interval_s
        self.remove_all()  # of an earlier try, some may be decoded in software
        self._keep(url, count, 0)
        while self._is_opening() and time.monotonic() < deadline:
            self._keep(url, count, 0.5)
        backlog = math.inf  # what piled up meanwhile is gone once it has stopped shrinking
        while backlog > (backlog := self._backlog()) > 2 * count and time.monotonic() < deadline:
            self._keep(url, count, 0.5)
        before = self._pipeline.health()
        self._keep(url, count, duration_s)
        after = self._pipeline.health()
        processed, dropped = (after.totals[name] - before.totals[name] for name in ("processed", "dropped"))
        running = all(camera.processed for camera in self._pipeline.stats().values())
        share = dropped / (processed + dropped) if processed and running else 1
        return share, after.latency.quantile(0.99, before.latency)


def _limit(
    pipeline: Pipeline, before: Health, after: Health, stages: dict[str, tuple[float, float]], waiting: float
) -> str:
    """Probes and files share one thread, and a custom head has one turn at a time. The CPU's stages share its cores."""
    busy = {name: threads for name, (_, threads) in stages.items()}
    heads = [name for name in busy if name.startswith("head:")]
    crops = [name for name in busy if name.startswith("crop:")]
    sinks = [name for name in busy if name.startswith("sink:")]
    shared = [name for name in busy if name not in (*_IN_WORKERS, *heads, *crops, *sinks)]
    for group in (heads, shared, *([name] for name in sinks)):
        if sum(busy[name] for name in group) >= _SATURATED:
            return max(group, key=busy.__getitem__)
    if waiting < pipeline.engine.batch.max:  # no batch is ready before the model is
        return "decode"
    if pipeline.engine.gpu is not None:
        return max(["inference", *crops], key=lambda name: busy.get(name, 0))
    return max(busy, key=lambda name: after.stages[name].cpu_seconds - before.stages[name].cpu_seconds)
