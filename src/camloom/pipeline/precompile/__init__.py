"""On a first run, the large CPU kernels are compiled side by side in other processes, while the model loads.

Numba compiles one function at a time in a process. The others write into the kernels' cache, and a kernel that is
needed before it is there waits for its job. Whatever they fail to make is compiled in the usual way.
"""

import logging
import os
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from functools import partial

from camloom.devices import cpu_count
from camloom.importing import child_environment
from camloom.pipeline.precompile.jobs import JOBS
from camloom.runtime.kernel_cache import KernelCache

log = logging.getLogger("camloom")

_PATIENCE_S = 120.0


class Precompiler:
    """For the jobs with these tags. It does nothing while their kernels are in the cache."""

    def __init__(self, *tags: str) -> None:
        jobs = {name: job for name, job in JOBS.items() if job.tag in ("", *tags) and cpu_count() > 1}
        self._caches = {
            name: cache
            for name, job in jobs.items()
            if isinstance(cache := getattr(job.kernel, "_cache", None), KernelCache) and not job.kernel.signatures
        }
        self._done = {name: threading.Event() for name in self._caches}
        self._process: subprocess.Popen[bytes] | None = None
        self._reader: threading.Thread | None = None
        for name, cache in self._caches.items():
            cache.on_miss = partial(self._wait, name)
        if missing := [name for name, cache in self._caches.items() if cache.is_empty()]:
            self._start(missing)

    def _start(self, names: list[str]) -> None:
        log.info("compiling %d CPU kernels; only a first run does", len(names))
        for name in self._done.keys() - names:
            self._done[name].set()
        self._process = subprocess.Popen(
            [sys.executable, "-m", __name__, str(cpu_count()), *names],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
            cwd="/",
            env=child_environment(),
        )
        self._reader = threading.Thread(target=self._read, args=(self._process,), daemon=True)
        self._reader.start()

    def _read(self, process: subprocess.Popen[bytes]) -> None:
        for line in process.stdout or ():
            self._done.get(line.decode(errors="replace").strip(), threading.Event()).set()
        for done in self._done.values():
            done.set()

    def _wait(self, name: str) -> None:
        if not self._process:  # the files are there, but from another version, or for other types
            if JOBS[name].tag == "cpu":  # which these kernels often are
                return
            self._start([each for each in self._caches if not JOBS[each].kernel.signatures])
        self._done[name].wait(_PATIENCE_S)

    def close(self) -> None:
        for cache in self._caches.values():
            cache.on_miss = None
        if self._process and self._reader:
            with self._process:
                with suppress(ProcessLookupError):
                    os.killpg(self._process.pid, signal.SIGKILL)
                self._reader.join()
