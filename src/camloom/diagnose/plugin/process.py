"""The harness's process, which may crash or hang without harm to the caller. harness/wire.h is the other end."""

import os
import re
import select
import signal
import struct
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from camloom.diagnose.plugin.library import EMPTY, HARNESS, NO_GPU, PluginLibrary, runtime_folders
from camloom.errors import ArgumentError, DeviceError

STEP_S = 120.0  # for one method
UNRUN = "unrun"  # the kind of what could not be tried, which is no fault
_HEAD = struct.Struct("=cq")
_NEEDS_GPU = "camloom: the plugin needs a GPU"
# Freed memory is overwritten at once, so that a use of it shows, and new memory always holds the same bytes.
_MALLOC = "glibc.malloc.tcache_count=0:glibc.malloc.perturb=165"
_STOOD_IN_FOR = re.compile(r"lib(nvinfer\w*|nvonnxparser|nvparsers|cuda)\.so")
_MOST_LIBRARIES = 16
_TOUCHED = {
    "overrun": ("serialize", "it writes far more than getSerializationSize says; count every value that it writes"),
    "serialized": ("serialize", "it reads more than serialize wrote; read the same values, in the same order"),
    "field": ("crash", "it reads past the end of a field; look at the field's type and length, and at --set"),
    "released": ("lifetime", "it kept a pointer into the engine's data, which is freed after loading; copy the data"),
    "device": ("crash", "its host code reads or writes a device pointer; use a kernel or cudaMemcpyAsync"),
}


class PluginFault(Exception):
    def __init__(self, kind: str, method: str, text: str) -> None:
        super().__init__(text)
        self.kind, self.method, self.text = kind, method, text


class Harness:
    """One process. `method` is the plugin's method that was called last."""

    def __init__(self, program: Path, environment: dict[str, str]) -> None:
        self.method = "the harness"
        with ExitStack() as ours, ExitStack() as theirs:
            self._output = ours.enter_context(tempfile.TemporaryFile())
            (requests, self._requests), (self._replies, replies) = os.pipe(), os.pipe()
            for stack, ends in ((ours, (self._requests, self._replies)), (theirs, (requests, replies))):
                for end in ends:
                    stack.callback(os.close, end)
            self._child = subprocess.Popen(
                [program, str(requests), str(replies)],
                env=environment,
                pass_fds=(requests, replies),
                stdin=subprocess.DEVNULL,
                stdout=self._output,
                stderr=self._output,
            )
            self._files = ours.pop_all()
        self._printed_before = 0

    def close(self) -> None:
        self._child.kill()
        self._child.wait()
        self._files.close()

    def ask(self, *request: int | str | bytes) -> list[Any]:
        """The reply's numbers and byte strings. Raises PluginFault."""
        self._printed_before = os.fstat(self._output.fileno()).st_size
        with suppress(BrokenPipeError):
            for value in request:
                data = os.fsencode(value) if isinstance(value, str) else value
                for part in [struct.pack("q", data)] if isinstance(data, int) else [struct.pack("q", len(data)), data]:
                    rest = memoryview(part)
                    while rest:
                        rest = rest[os.write(self._requests, rest) :]
        values: list[Any] = []
        fault = touched = ""
        try:
            while (head := _HEAD.unpack(self._read(_HEAD.size)))[0] != b".":
                tag, value = head[0], head[1] if head[0] == b"n" else self._read(head[1])
                if tag == b"m":
                    self.method = value.decode()
                elif tag == b"f":
                    fault = value.decode()
                elif tag == b"t":
                    touched = value.decode()
                else:
                    values.append(value)
        except EOFError:
            raise self._ended(touched) from None
        if fault:
            kind, _, text = fault.partition(":")
            raise PluginFault(kind, self.method, text + self._last_words() * (kind == "error"))
        return values

    def _read(self, count: int) -> bytes:
        data, poll = bytearray(), select.poll()
        poll.register(self._replies, select.POLLIN)
        while len(data) < count:
            if not poll.poll(STEP_S * 1000):
                raise PluginFault("hang", self.method, f"it had not returned after {STEP_S:g} s")
            if not (part := os.read(self._replies, min(count - len(data), 1 << 20))):
                raise EOFError
            data += part
        return bytes(data)

    def _ended(self, touched: str) -> PluginFault:
        if touched:
            return PluginFault(_TOUCHED[touched][0], self.method, _TOUCHED[touched][1])
        status, words = self._child.wait(), self._last_words()
        if re.search(r"undefined symbol: (createInfer|getInferLib|initLibNvInfer|createNvOnnx|cu[A-Z])", words):
            return PluginFault(UNRUN, self.method, f"it calls a library that is not installed{words}")
        how = f"{signal.Signals(-status).name}" if status < 0 else f"status {status}"
        return PluginFault("crash", self.method, f"it ends the process with {how}{words}")

    def _printed(self, start: int) -> str:
        return os.pread(self._output.fileno(), 1 << 20, start).decode(errors="replace")

    def _last_words(self) -> str:
        end = os.fstat(self._output.fileno()).st_size
        words = " ".join(self._printed(max(self._printed_before, end - 400)).replace(_NEEDS_GPU, "").split())
        return f' after it prints "{words}"' if words else ""

    @property
    def missed_the_gpu(self) -> bool:
        return _NEEDS_GPU in self._printed(0)


class PluginLoader:
    """Starts processes that have the library loaded. `links` is an empty folder for the libraries that it lacks."""

    def __init__(self, library: PluginLibrary, links: Path, device: str) -> None:
        self.library, self._links = library, links
        self.creators: list[tuple[str, str]] = []  # their names and versions
        paths = [os.environ.get("LD_LIBRARY_PATH"), links, library.programs]
        self._environment = os.environ | {
            "LD_LIBRARY_PATH": os.pathsep.join(str(path) for path in paths if path),
            "GLIBC_TUNABLES": _MALLOC,
        }
        self.why_no_gpu = self._find_gpu(device)
        if self.why_no_gpu:
            self._environment["LD_PRELOAD"] = f"{NO_GPU} {os.environ.get('LD_PRELOAD', '')}"

    def _find_gpu(self, device: str) -> str:
        """By the driver alone, since a plugin's author need not have CuPy."""
        if device == "cpu":
            return "the device is cpu"
        if not (match := re.fullmatch(r"auto|cuda(?::([0-9]{1,4}))?", str(device))):
            raise ArgumentError(f"device is {device!r}; use auto, cpu, cuda or cuda:N")
        if index := int(match[1] or 0):
            visible = os.environ.get("CUDA_VISIBLE_DEVICES")
            chosen = str(index) if visible is None else "".join(visible.split(",")[index : index + 1])
            self._environment["CUDA_VISIBLE_DEVICES"] = chosen
        with self._started() as harness:
            try:
                problem = harness.ask("gpu")[0].decode()
            except PluginFault as fault:
                problem = f"the search for one failed: {fault.text}"
        if problem and device != "auto":
            raise DeviceError(f"device {device} is not available: {problem}")
        return problem and f"no GPU: {problem}"

    @contextmanager
    def _started(self) -> Iterator[Harness]:
        try:
            harness = Harness(self.library.programs / HARNESS, self._environment)
        except OSError as error:
            raise DeviceError(f"camloom's harness cannot be started: {error}; set CAMLOOM_CACHE elsewhere") from None
        try:
            yield harness
        finally:
            harness.close()

    @contextmanager
    def process(self) -> Iterator[Harness]:
        """A new process. A fault that may come from the lack of a GPU becomes UNRUN."""
        for _ in range(_MOST_LIBRARIES):
            with self._started() as harness:
                try:
                    error, *names = (x.decode(errors="replace") for x in harness.ask(*self._load_request()))
                    if not error:
                        self.creators = list(zip(names[::2], names[1::2], strict=True))
                        yield harness
                        return
                except PluginFault as fault:
                    if not (harness.missed_the_gpu and fault.kind not in ("batch", "shape", "name", UNRUN)):
                        raise
                    text = f"it calls CUDA, so the lack of a GPU may be why {fault.text}"
                    raise PluginFault(UNRUN, fault.method, text) from None
            if not self._supply(error):
                break
        reason = error.removeprefix(f"{self.library.path}: ")
        advice = "add that library's folder to LD_LIBRARY_PATH" if "cannot open" in error else "rebuild it here"
        raise DeviceError(f'"{self.library.path}" cannot be loaded: {reason}; {advice}')

    def _load_request(self) -> tuple[str, str, bool]:
        return "load", str(self.library.path), not self.why_no_gpu

    def _supply(self, error: str) -> bool:
        """The harness has all that a plugin needs of TensorRT's libraries, so an empty one will do for them."""
        match = re.match(r"(lib[\w.+-]+): cannot open shared object", error)
        if not match or (self._links / match[1]).is_symlink():
            return False
        places = [folder / match[1] for folder in (self.library.path.parent, *runtime_folders())]
        found = (
            self.library.programs / EMPTY if _STOOD_IN_FOR.match(match[1]) else next(filter(Path.exists, places), None)
        )
        if found:
            (self._links / match[1]).symlink_to(found.absolute())
        return bool(found)
