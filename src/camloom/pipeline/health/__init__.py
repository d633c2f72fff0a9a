"""How a pipeline is doing: stage times, resources, their histories, and warnings of drift and hangs."""

import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from operator import itemgetter

from camloom.pipeline.health.drift import Judge, mean_times, stage_times
from camloom.pipeline.health.history import History, Sample
from camloom.pipeline.health.resources import Resources
from camloom.pipeline.health.troubles import Troubles
from camloom.pipeline.hooks.user_code import UserCode
from camloom.pipeline.sinks.delivery import Delivery
from camloom.pipeline.stats import Census
from camloom.timing import Timer, Timing

INTERVAL_S = 1.0
_READING_SHARE = 25  # times as long between readings of the resources as one takes
_STALL_S = 30.0


@dataclass(frozen=True)
class WorkerStats:
    name: str
    node: str
    state: str  # waiting for room on a node, starting, or running
    engine: str
    cameras: int


@dataclass(frozen=True)
class Health:
    """One moment. `stages` are in the order in which a frame meets them."""

    uptime_s: float
    stages: dict[str, Timing]
    latency: Timing  # of live frames, from a packet's arrival to its event
    totals: dict[str, int]  # the counters of all cameras, removed ones too
    resources: dict[str, float]  # at the last sample
    warnings: list[str]  # probes and heads that raise or stall, and drift
    faults: list[str]  # hangs and stalls, which stop the frames
    sinks: dict[str, Delivery] = field(default_factory=dict)  # those with a buffer, by their stage's name
    workers: list[WorkerStats] = field(default_factory=list)  # on Ray
    workers_lost: int = 0


class Monitor:
    """Samples once a second in a thread of its own, so that it still speaks when the pipeline hangs."""

    def __init__(
        self,
        gpu: int | None,
        stages: Mapping[str, Timer],
        user_code: Sequence[UserCode],
        cameras: Callable[[], Census],
        readers: Callable[[], list[int]],
        deliveries: Callable[[], dict[str, Delivery]] = dict,
    ) -> None:
        self.latency, self.history = Timer(), History()
        self._stages, self._user_code, self._cameras, self._readers = stages, user_code, cameras, readers
        self._resources, self._deliveries = Resources(gpu), deliveries
        self._started_s = self._moved_s = time.monotonic()
        self._judge = Judge()
        # A sink has a thread of its own, and reports through its delivery.
        self._troubles = [Troubles(code) for code in user_code if not code.stage.startswith("sink:")]
        self._used: dict[str, float] = {}
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._run, name="camloom-health", daemon=True)

    def start(self) -> None:
        self._started_s = self._moved_s = time.monotonic()
        self._thread.start()

    def read(self) -> Health:
        faults = [text for code in self._user_code if (text := code.hang()) and code.holds_up()]
        if not faults and (stalled := time.monotonic() - self._moved_s) > _STALL_S and self._thread.is_alive():
            faults.append(f"frames are waiting, but none has come out for {stalled:.0f} s")
        stages = {name: timer.read() for name, timer in self._stages.items()}
        uptime_s, totals = time.monotonic() - self._started_s, self._cameras().totals
        latency = self.latency.read()
        warnings = [text for each in self._troubles for text in each.warnings(live=latency.calls > 0)]
        warnings += map(str, self._judge.drifts)
        return Health(uptime_s, stages, latency, totals, self._used, warnings, faults, self._deliveries())

    def _run(self) -> None:
        before, due_s = self.read(), 0.0
        while not self._done.wait(INTERVAL_S):
            if (start := time.monotonic()) >= due_s:
                self._used = self._resources.read(self._readers())
                # Each of its system calls queues for the GIL, so a busy pipeline is looked at less often.
                due_s = start + min(_READING_SHARE * (time.monotonic() - start), 10 * INTERVAL_S)
            for code in self._user_code:
                code.report_hang()
            now = self.read()
            self.history.add(sample := self._sample(before, now))
            if sample["processed_per_s"]:
                self._judge.add(sample)
            before = now

    def _sample(self, before: Health, now: Health) -> Sample:
        span, census = now.uptime_s - before.uptime_s, self._cameras()
        sample = {"time": time.time(), "uptime_s": now.uptime_s, **now.resources}
        del sample["cpu_seconds"], sample["gc_seconds"]
        sample |= {f"{name}_per_s": (now.totals[name] - before.totals[name]) / span for name in now.totals}
        sample |= {"cameras": census.cameras, "running": census.running, "in_flight": census.in_flight}
        if now.latency.calls > before.latency.calls:
            sample |= {f"latency.p{x}_s": now.latency.quantile(x / 100, before.latency) for x in (50, 99)}
        for name, timer in self._stages.items():
            old, new = before.stages[name], now.stages[name]
            if calls := list(filter(itemgetter(-1), timer.take_recent())):
                sample |= stage_times(name, calls)
            if frames := new.frames - old.frames:  # from the totals, since a stall may not be among the recent calls
                spent = new.seconds - old.seconds, new.cpu_seconds - old.cpu_seconds
                sample |= mean_times(name, *spent, new.calls - old.calls, frames)
                sample[f"{name}.p99_s"] = new.quantile(0.99, old)
                sample[f"{name}.call_max"] = new.quantile(1, old)
                sample[f"{name}.busy"] = (new.seconds - old.seconds) / span
        if sample["processed_per_s"] or not census.waiting:
            self._moved_s = time.monotonic()
        return sample

    def close(self) -> None:
        self._done.set()
        if self._thread.ident:
            self._thread.join()
        self._resources.close()
