"""Checking the cuda version in a child process, which may crash or hang without harm to the caller."""

import io
import os
import pickle
import signal
import subprocess
import sys
import tempfile
from importlib import import_module
from pathlib import Path
from typing import Any

import cloudpickle

from camloom.diagnose.layer.cases import Cases
from camloom.diagnose.report import Finding, Report
from camloom.errors import one_line
from camloom.layers import Layer

JOB, PROGRESS, REPORT = "job", "progress", "report"
STEP_S = 120.0  # for one case, with any compiling


def check_in_child(cases: Cases, gpu: int, with_engine: bool) -> Report:
    try:
        job = _packed((cases, gpu, with_engine))
    except Exception as error:  # whatever the user's functions hold
        text = f"it cannot be sent to the process that checks it ({one_line(error)}); define the layer in a module"
        return Report("cuda", unchecked=[f"the cuda version was NOT run: {text}"])
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / JOB).write_bytes(job)
        status = _run(folder)
        if (folder / REPORT).exists():
            return pickle.loads((folder / REPORT).read_bytes())
        last = (folder / "output").read_text(errors="replace").strip().rpartition("\n")[2][:300]
        if not (step := _progress(folder)):
            return Report("cuda", unchecked=[f"the cuda version was NOT run: its process did not start: {last}"])
    if status is None:
        return Report("cuda", [Finding("hang", "cuda", f"it had not ended after {STEP_S:g} s. Seen at {step}")])
    how = f"{signal.Signals(-status).name}" if status < 0 else f"status {status} ({last})"
    hint = ", as when the host reads a device pointer" * (status == -signal.SIGSEGV)
    return Report("cuda", [Finding("crash", "cuda", f"it ends its process with {how}{hint}. Seen at {step}")])


def _run(folder: Path) -> int | None:
    """The child's exit status, or None if it stayed too long at one step."""
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(str(Path(entry).resolve()) for entry in sys.path)}
    environment["PYTHONSAFEPATH"] = "1"  # it finds the modules that we found, and no others
    command = [sys.executable, "-m", __package__ or "", str(folder)]
    with (folder / "output").open("wb") as output:
        child = subprocess.Popen(command, env=environment, stdin=subprocess.DEVNULL, stdout=output, stderr=output)
    try:
        while True:
            step = _progress(folder)
            try:
                return child.wait(STEP_S)
            except subprocess.TimeoutExpired:
                if _progress(folder) == step:
                    return None
    finally:
        child.kill()
        child.wait()


def _progress(folder: Path) -> str:
    return (folder / PROGRESS).read_text() if (folder / PROGRESS).exists() else ""


def _packed(job: Any) -> bytes:
    """By value, so that a script's or a notebook's layer works. One that holds a library's handle goes by name."""
    try:
        pickle.loads(packed := cloudpickle.dumps(job))  # some handles fail only now
        return packed
    except Exception:
        buffer = io.BytesIO()
        _ByName(buffer).dump(job)
        return buffer.getvalue()


class _ByName(pickle.Pickler):
    def reducer_override(self, thing: Any) -> Any:
        if not isinstance(thing, Layer):
            return NotImplemented
        names = [name for name, value in vars(sys.modules[thing.__module__]).items() if value is thing]
        if not names or thing.__module__ == "__main__":
            raise pickle.PicklingError(f"{thing} holds something that cannot be pickled")
        return _imported, (thing.__module__, names[0])


def _imported(module: str, name: str) -> Any:
    return getattr(import_module(module), name)
