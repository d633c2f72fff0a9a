"""What the pipeline says of itself, read and encoded once for all who ask within a second."""

import asyncio
import secrets
import time
from collections.abc import Callable
from dataclasses import asdict, replace
from typing import Any, TypeVar

from msgspec.json import encode

from camloom.pipeline.health import Health
from camloom.pipeline.runner import Runner
from camloom.pipeline.sinks.delivery import Delivery
from camloom.pipeline.stats import CameraStats
from camloom.version import __version__
from camloom.web.kept import KeptCameras
from camloom.web.metrics import exposition
from camloom.web.replies import without_urls

FRESH_S = 1.0
_SAMPLE_KEYS = (
    *("time", "uptime_s", "processed_per_s", "dropped_per_s", "latency.p50_s", "latency.p99_s"),
    *("host_bytes", "gpu_bytes"),
)
_STAGE_KEYS = ("frame_s", "call_max", "busy")
T = TypeVar("T")


class StatusCache:
    """For the server's thread only."""

    def __init__(self, pipeline: Runner, cameras: KeptCameras) -> None:
        self._pipeline, self._cameras = pipeline, cameras
        self._run = secrets.token_hex(4)  # a page outlives a restart, after which the cameras' numbers repeat
        self._kept: dict[str, Any] = {}
        self._expiry: asyncio.TimerHandle | None = None

    def _shared(self, key: str, make: Callable[[], T]) -> T:
        if key not in self._kept:
            # All go together, so that they agree; and by a timer, so that no removed camera lingers in them.
            self._expiry = self._expiry or asyncio.get_running_loop().call_later(FRESH_S, self.forget)
            self._kept[key] = make()
        return self._kept[key]

    def forget(self) -> None:
        if self._expiry:
            self._expiry.cancel()
        self._kept, self._expiry = {}, None

    def health(self) -> Health:
        return self._shared("health", self._pipeline.health)

    def stats(self) -> dict[str, CameraStats]:
        return self._timed_stats()[1]

    def _timed_stats(self) -> tuple[float, dict[str, CameraStats]]:
        return self._shared("stats", lambda: (time.time(), self._unstarted() | self._pipeline.stats()))

    def _unstarted(self) -> dict[str, CameraStats]:
        resting = CameraStats("paused", None, True, "", None, 0, 0, 0, 0, 0, 0, 0, id=-1)
        failed = {name: replace(resting, state="failed", problem=why) for name, why in self._cameras.unstarted.items()}
        return failed | dict.fromkeys(self._cameras.paused, resting)

    def camera_id(self, name: str) -> str | None:
        """Of the camera that has the name at this moment. A reading may be older, and `stats` costs too much."""
        return next((f"{self._run}-{each.id}" for each in self._pipeline.cameras() if each.name == name), None)

    def metrics(self) -> bytes:
        return self._shared("metrics", lambda: exposition(self.health(), self.stats(), str(self._pipeline.engine)))

    def status(self) -> dict[str, Any]:
        health, engine = self.health(), self._pipeline.engine
        return {
            "version": __version__,
            "engine": str(engine),
            "reason": engine.reason,
            "uptime_s": health.uptime_s,
            "totals": health.totals,
            "faults": list(map(without_urls, health.faults)),
            "warnings": list(map(without_urls, health.warnings)),
            "sinks": [_sink(*each) for each in health.sinks.items()],
            "workers": list(map(asdict, health.workers)),
        }

    def cameras(self) -> bytes:
        when, stats = self._timed_stats()
        cameras = (_camera(name, f"{self._run}-{each.id}", each) for name, each in stats.items())
        return self._shared("cameras", lambda: encode({"time": when, "cameras": list(cameras)}))

    def history(self, whole: bool, after_s: float) -> bytes:
        def make() -> bytes:
            keys = *_SAMPLE_KEYS, *(f"{stage}.{key}" for stage in self.health().stages for key in _STAGE_KEYS)
            samples = (sample for sample in self._pipeline.history(whole) if sample["uptime_s"] > after_s)
            return encode({"samples": [{key: sample[key] for key in keys if key in sample} for sample in samples]})

        return make() if after_s else self._shared(f"history {whole}", make)


def _camera(name: str, camera_id: str, stats: CameraStats) -> dict[str, Any]:
    """Field by field, so that one added to CameraStats is not published by accident."""
    return {
        "name": name,
        "id": camera_id,
        "state": stats.state,
        "problem": stats.problem and without_urls(stats.problem),
        "live": stats.live,
        "video": stats.video,
        "received": stats.received,
        "processed": stats.processed,
        "skipped": stats.skipped,
        "dropped": stats.dropped,
        "in_flight": stats.in_flight,
        "errors": stats.errors,
        "reconnects": stats.reconnects,
        "counts": stats.counts or {},
        "worker": stats.worker,
        "moves": stats.moves,
        "gap_s": round(stats.gap_s, 3),
    }


def _sink(name: str, delivery: Delivery) -> dict[str, Any]:
    problem = delivery.problem and without_urls(delivery.problem)
    return {"name": name, "sent": delivery.sent, "lost": delivery.lost, "waiting": delivery.waiting, "problem": problem}
