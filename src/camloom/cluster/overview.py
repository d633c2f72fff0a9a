"""The workers' health as the cluster's. What a lost worker had counted stays, so that no total ever falls."""

import statistics
import time
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from camloom.cluster.worker_handle import WorkerHandle
from camloom.pipeline.health import INTERVAL_S, Health
from camloom.pipeline.health.history import History
from camloom.pipeline.sinks.delivery import Delivery
from camloom.timing import Timer, Timing

_COUNTERS = ("cpu_seconds", "gc_seconds")
_SUMMED = ("_per_s", "_bytes", "cameras", "running", "in_flight", "threads", "descriptors", "cores", *_COUNTERS)
_NOTHING = Health(0, {}, Timer().read(), {}, {}, [], [])


class Overview:
    def __init__(self) -> None:
        self.history, self.lost = History(), 0
        self._retired, self._is_over = _NOTHING, False
        self._started_s = self._sampled_s = 0.0
        self.stranded: Counter[str] = Counter()  # frames in dead workers' spools, by node, until a worker starts there
        self._undelivered = 0

    def retire(self, member: WorkerHandle, is_last: bool) -> None:
        """Its sinks' problems stay only if the run is over, for the summary."""
        self._is_over |= is_last
        if member.status:
            health = member.status.health
            resources = {key: value for key, value in health.resources.items() if key in _COUNTERS}
            sinks = {name: x if is_last else Delivery(x.sent, x.lost, 0, None) for name, x in health.sinks.items()}
            self.stranded[member.node] += sum(x.waiting for x in health.sinks.values())
            self._undelivered += sum(x.lost for x in health.sinks.values())
            self._retired = _merged([self._retired, replace(health, resources=resources, sinks=sinks)])

    def take_shortfall(self) -> str:
        """What the outputs of workers that are gone have not delivered. Empty if there is nothing."""
        lost, self._undelivered, stranded, self.stranded = self._undelivered, 0, +self.stranded, Counter()
        left = [f"{count:,} frames wait in a spool on {node}, for its next worker" for node, count in stranded.items()]
        return "; ".join([f"the outputs of workers have lost {lost:,} frames"] * bool(lost) + left[:8])

    def health(self, members: list[WorkerHandle], own: dict[str, Timing], totals: dict[str, int]) -> Health:
        """`own` are the driver's stages."""
        healths = {member.name: member.status.health for member in members if member.status}
        merged = _merged([self._retired, *healths.values()])
        faults = [f"{name}: {text}" for name, health in healths.items() for text in health.faults]
        if not self._is_over and all(member.state != "running" for member in members):
            faults.append("no worker is running")
        warnings = [f"{name}: {text}" for name, health in healths.items() for text in health.warnings]
        warnings += [
            f"{x.name} is waiting for a node with room" for x in members if x.state == "waiting" and x.silent_s > 5
        ]
        return replace(
            merged,
            uptime_s=time.monotonic() - self._started_s if self._started_s else 0,
            stages={name: stage for name, stage in merged.stages.items() if name != "loop"} | own,
            totals=totals,
            warnings=warnings,
            faults=faults,
            workers=[member.stats() for member in members],
            workers_lost=self.lost,
        )

    def sample(self, members: list[WorkerHandle], now_s: float) -> None:
        self._started_s, self._sampled_s = self._started_s or now_s, self._sampled_s or now_s
        if now_s - self._sampled_s >= INTERVAL_S:
            self._sampled_s = now_s
            sample = _combined(member.status.sample for member in members if member.status)
            self.history.add(
                {"processed_per_s": 0.0} | sample | {"time": time.time(), "uptime_s": now_s - self._started_s}
            )


def _merged(healths: list[Health]) -> Health:
    stages, sinks = defaultdict(list), defaultdict(list)
    for health in healths:
        for name, timing in health.stages.items():
            stages[name].append(timing)
        for name, delivery in health.sinks.items():
            sinks[name].append(delivery)
    return replace(
        _NOTHING,
        stages={name: _total(timings) for name, timings in stages.items()},
        latency=_total([health.latency for health in healths]),
        resources=_combined(health.resources for health in healths),
        sinks={name: _delivered(deliveries) for name, deliveries in sinks.items()},
    )


def _total(timings: list[Timing]) -> Timing:
    sums: Any = [
        sum(getattr(x, key) for x in timings) for key in ("calls", "frames", "seconds", "cpu_seconds", "errors")
    ]
    return Timing(*sums, tuple(map(sum, zip(*(timing.buckets for timing in timings), strict=True))))  # type: ignore[call-arg]


def _delivered(deliveries: list[Delivery]) -> Delivery:
    sent, lost, waiting = (sum(delivery[index] for delivery in deliveries) for index in range(3))  # type: ignore[misc]
    problems = [delivery.problem for delivery in deliveries]
    return Delivery(sent, lost, waiting, next(filter(None, problems), None))


def _combined(samples: Iterable[dict[str, float]]) -> dict[str, float]:
    """Amounts add up, worst cases stay the worst, and the rest is the mean."""
    values = defaultdict(list)
    for sample in samples:
        for key, value in sample.items():
            values[key].append(value)
    return {
        key: (sum if key.endswith(_SUMMED) else max if key.endswith(("p99_s", "_max")) else statistics.fmean)(some)
        for key, some in values.items()
    }
