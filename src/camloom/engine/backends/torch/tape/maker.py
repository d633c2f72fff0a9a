"""A process that compiles a model and leaves its tape in the cache. Tracing would hold up the cameras' threads."""

import fcntl
import os
import signal
import subprocess
import sys
import threading

import msgspec
import onnx

from camloom.devices import Device
from camloom.engine.backends.base import Plan
from camloom.engine.backends.torch.tape.format import path_of
from camloom.engine.profile import BatchProfile
from camloom.graph import inputs_of

_MAIN = (
    "import sys; sys.path[:] = sys.argv[1:]; from camloom.engine.backends.torch.backend import make_tape; make_tape()"
)


class _Order(msgspec.Struct):
    name: str
    model: bytes
    batched: list[bool]
    batch: BatchProfile
    gpu: int | None
    precision: str


class Maker:
    """The process ends with its standard input, and so with this one."""

    def __init__(self, plan: Plan, name: str) -> None:
        model = plan.model.SerializeToString(deterministic=True)
        self._order = msgspec.msgpack.encode(
            _Order(name, model, plan.batched, plan.batch, plan.device.gpu, plan.precision)
        )
        self._process = subprocess.Popen(
            [sys.executable, "-c", _MAIN, *sys.path],
            0,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    def has_ended(self, timeout_s: float) -> bool:
        assert self._process.stdin
        order, self._order = self._order, b""
        try:
            if order:
                with open(self._process.stdin.fileno(), "wb", closefd=False) as pipe:
                    pipe.write(len(order).to_bytes(8, "little") + order)
            self._process.wait(timeout_s)
        except (BrokenPipeError, subprocess.TimeoutExpired):
            return False
        return True

    def close(self) -> None:
        assert self._process.stdin
        if self._process.poll() is None:
            os.killpg(self._process.pid, 9)
        self._process.wait()
        self._process.stdin.close()


def _end_with_parent() -> None:
    os.read(0, 1)  # the parent writes no more, so this returns when it is gone
    os.killpg(0, signal.SIGKILL)


def take_order() -> Plan:
    """In the process. It waits its turn, since the workers of one machine would all compile the same."""
    os.nice(5)
    order = msgspec.msgpack.decode(
        sys.stdin.buffer.read(int.from_bytes(sys.stdin.buffer.read(8), "little")), type=_Order
    )
    threading.Thread(target=_end_with_parent, daemon=True).start()
    (folder := path_of(order.name).parent).mkdir(parents=True, exist_ok=True)
    fcntl.flock(os.open(folder / f".{path_of(order.name).name[0]}.lock", os.O_CREAT | os.O_RDWR, 0o600), fcntl.LOCK_EX)
    model = onnx.load_from_string(order.model)
    return Plan(model, inputs_of(model), order.batched, order.batch, Device(order.gpu), order.precision, None, True, {})
