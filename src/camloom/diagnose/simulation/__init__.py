"""Simulated cameras, for `soak` and `bench`. The pipeline meets them as it would real ones, over a socket."""

import json
import pickle
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from camloom.diagnose.simulation.footage import Footage, footage_of
from camloom.errors import SourceError

__all__ = ["Footage", "Simulation", "footage_of"]


class Simulation:
    """Each connection to `url` is another camera. With `fault_every_s`, one of them suffers a fault that often."""

    def __init__(self, footage: Footage, fault_every_s: float = 0, stall_s: float = 0) -> None:
        resized = list(footage.resized().transport_stream()) if fault_every_s else []
        job = list(footage.transport_stream()), resized, footage.fps, fault_every_s, stall_s
        self.done: dict[str, int] = {}  # frames sent and faults injected, once it is closed
        command = [sys.executable, "-I", str(Path(__file__).with_name("server.py"))]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True)
        assert self._process.stdin and self._process.stdout
        try:
            self._process.stdin.write(pickle.dumps(job))
            self._process.stdin.flush()
            self.url = f"tcp://127.0.0.1:{int(self._process.stdout.readline())}"
        except (OSError, ValueError):
            self.close()
            raise SourceError("the simulated cameras did not start; check that loopback can be listened on") from None

    def close(self) -> None:
        if self._process.returncode is None:
            with suppress(OSError, ValueError, subprocess.TimeoutExpired):
                self.done = json.loads(self._process.communicate(timeout=10)[0])
            self._process.kill()
            self._process.wait()
