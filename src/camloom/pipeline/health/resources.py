"""What the process and its readers use: memory, threads, descriptors, the CPU and the garbage collector."""

import gc
import os
import threading
import time
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

import psutil

from camloom import memory
from camloom.pipeline.health.drift import Contention, pace

_TRIM_EVERY_S = 30.0
_BUSY = ("camloom-infer", "camloom-decode")  # threads
_HAS_SCHEDSTAT = Path("/proc/self/schedstat").exists()


class Resources:
    def __init__(self, gpu: int | None) -> None:
        self._gpu = gpu
        self._collecting_since = self._gc_seconds = self._gc_longest = 0.0
        self._contention, self._trimmed_s = Contention(), time.monotonic()
        self._last: tuple[float, dict[str, float]] = 0.0, {}
        self._cpu: dict[int, float] = {}
        self._process = lru_cache(maxsize=128)(psutil.Process)
        gc.callbacks.append(self._on_collection)

    def _on_collection(self, phase: str, _: Any) -> None:
        if phase == "start":
            self._collecting_since = time.monotonic()
        elif self._collecting_since:
            pause = time.monotonic() - self._collecting_since
            self._gc_seconds, self._gc_longest = self._gc_seconds + pause, max(self._gc_longest, pause)

    def read(self, readers: list[int]) -> dict[str, float]:
        """Rates, `gc_pause_max` and `contention` cover the time since the last call."""
        if time.monotonic() - self._trimmed_s > _TRIM_EVERY_S:
            self._trimmed_s = time.monotonic()
            memory.trim()
        values, cpu = {"host_bytes": 0.0, "threads": 0.0, "descriptors": 0.0}, {}
        for pid in (os.getpid(), *readers):
            with suppress(psutil.Error, OSError):
                process = self._process(pid)
                used = memory.host_bytes(pid), process.num_threads(), process.num_fds()
                cpu[pid] = sum(process.cpu_times()[:2])
                values = {name: value + more for (name, value), more in zip(values.items(), used, strict=True)}
        values["gc_seconds"], (then_s, before) = self._gc_seconds, self._last
        # By process, so that the total does not fall when a reader is replaced.
        spent = sum(max(seconds - self._cpu.get(pid, 0), 0) for pid, seconds in cpu.items())
        values["cpu_seconds"], self._cpu = before.get("cpu_seconds", 0) + spent, cpu
        self._last = time.monotonic(), values
        for total, name in (("cpu_seconds", "cores"), ("gc_seconds", "gc_share")):
            values[name] = (values[total] - before.get(total, values[total])) / (self._last[0] - then_s)
        values["gc_pause_max"], self._gc_longest = self._gc_longest, 0.0
        threads = threading.enumerate() if _HAS_SCHEDSTAT else ()
        values["contention"] = self._contention.read(x.native_id for x in threads if x.name in _BUSY and x.native_id)
        values["pace"] = pace()
        if self._gpu is not None:
            import cupy

            with suppress(RuntimeError), cupy.cuda.Device(self._gpu) as device:
                free, total = device.mem_info
                values["gpu_bytes"] = total - free
        return values

    def close(self) -> None:
        with suppress(ValueError):
            gc.callbacks.remove(self._on_collection)
