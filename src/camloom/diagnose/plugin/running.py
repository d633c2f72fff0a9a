"""`enqueue` on a GPU, compared with the reference. The guard bands and the patterns are those of a layer's check."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from camloom.diagnose.layer import guards
from camloom.diagnose.layer.cases import Case
from camloom.diagnose.plugin.instance import V3, PluginNode, PluginObject
from camloom.diagnose.plugin.lifecycle import BuiltPlugin
from camloom.diagnose.plugin.process import UNRUN, Harness, PluginFault, PluginLoader
from camloom.layers.call import Call

_IDLE, _BUSY, _CAPTURED = range(3)  # the state of the stream
_ALIGNMENT = 256
_BAND_BYTES = (1 << 16, 1 << 26)  # around the workspace: four times the largest tensor, within these
_STREAM = (
    "it ignores its stream, so in an engine it runs before its input is ready; launch with "
    "<<<grid, block, 0, stream>>>, and give `stream` to cudaMemcpyAsync and cudaMemsetAsync"
)
_UPLOAD = "copy the data to the GPU once, with cudaMalloc and cudaMemcpy, and pass that pointer"


class Enqueuer:
    """Runs one plugin object on NumPy arrays."""

    def __init__(self, plugin: PluginObject, workspace_bytes: int) -> None:
        self._plugin, self._node, self._workspace_bytes = plugin, plugin.node, workspace_bytes

    def send(self, case: Case, inputs: list[Any], outputs: list[Any], mode: int) -> list[Any]:
        """The arrays are `Guarded` ones. They travel with their guard bands, and come back changed."""
        node, batch = self._node, len(case.tensors[0])
        arrays = [
            inputs[i] if node.batched[i] or not node.implicit_batch else _guarded(np.stack([inputs[i]] * batch))
            for i in node.inputs
        ] + outputs
        wholes = [array.base for array in arrays]
        starts = np.cumsum([0, *(_aligned(whole.nbytes) for whole in wholes)]).tolist()
        block = b"".join(whole.tobytes().ljust(_aligned(whole.nbytes), b"\0") for whole in wholes)
        offsets = [start + x.ctypes.data - x.base.ctypes.data for start, x in zip(starts, arrays, strict=False)]
        band = _aligned(min(max(4 * max(x.nbytes for x in arrays), _BAND_BYTES[0]), _BAND_BYTES[1]))
        filling = int(wholes[-1][offsets[-1] - starts[-2]])  # the workspace is poisoned as the outputs are
        settings = mode, self._plugin.tactic, self._workspace_bytes, band, filling
        reply = self._plugin.ask("enqueue", *node.described(case, settled=True), *settings, block, *offsets)
        if mode == _CAPTURED:
            return reply
        returned, past_end, before_start = reply
        if past_end or before_start:
            where = f"up to {past_end:,} bytes past the end" if past_end else "before the start"
            raise PluginFault(
                "workspace",
                "enqueue",
                f"it writes {where} of its workspace, for which getWorkspaceSize asks {self._workspace_bytes:,} bytes; "
                "ask for all that it uses at the largest batch, in bytes",
            )
        for whole, start in zip(wholes, starts, strict=False):
            whole[:] = np.frombuffer(returned, np.uint8, whole.nbytes, start)
        return outputs

    def once(self, case: Case, mode: int) -> list[Any]:
        outputs = [_guarded(answer, guards.POISONS[0]) for answer in case.answers[0]]
        return self.send(case, list(map(_guarded, case.tensors)), outputs, mode)

    def check(self, call: Call, case: Case) -> None:
        for kind, text in guards.faults(
            call, case, np, lambda inputs, outputs: self.send(case, inputs, outputs, _IDLE)
        ):
            raise PluginFault(kind, "enqueue", text)


def _guarded(like: Any, fill: int | None = None) -> Any:
    return guards.Guarded(np, like, guards.GUARDS[0], fill).array


def _aligned(size: int) -> int:
    return -(-size // _ALIGNMENT) * _ALIGNMENT


def _in_context(plugin: PluginObject) -> PluginObject:
    return _attached(plugin.copy("context"))


def _attached(plugin: PluginObject) -> PluginObject:
    plugin.ask("attach")
    return plugin


def check_enqueue(
    loader: PluginLoader, call: Call, node: PluginNode, built: BuiltPlugin, notes: list[str]
) -> Iterator[PluginFault]:
    """As in deployment: loaded in a new process, and copied for a context."""
    recorded, kernels_read = _record(loader, node, built, notes)
    yield from recorded
    if any(fault.kind == "host pointer" for fault in recorded):
        return
    case = node.cases[0]
    try:
        with loader.process() as harness:
            plugin = built.load(harness, node)
            context = _in_context(plugin)
            run = Enqueuer(context, built.workspace_bytes)
            for case in node.cases:
                run.check(call, case)
            if not recorded and not case.is_right(run.once(case, _BUSY)):
                yield PluginFault("stream", "enqueue", _STREAM)
            context.destroy("detach")
            plugin.destroy("terminate")
    except PluginFault as fault:
        if fault.kind == "address":
            fault = _bad_address(fault, kernels_read)
        if fault.method == "enqueue" and fault.kind not in (UNRUN, "workspace", "hang", "lifetime"):
            fault = _lost_on_the_way(loader, call, node, built, case, fault) or fault
        yield PluginFault(fault.kind, fault.method, f"{fault.text}. Seen at {case}")


def _record(
    loader: PluginLoader, node: PluginNode, built: BuiltPlugin, notes: list[str]
) -> tuple[list[PluginFault], bool]:
    """What a capture of the stream shows, and whether that included the kernels' arguments.

    It has a process of its own, since a sound plugin that waits for the GPU may abort when that is refused.
    """
    try:
        with loader.process() as harness:
            run = Enqueuer(_in_context(built.load(harness, node)), built.workspace_bytes)
            ran_elsewhere, kernels, *pointers = run.once(node.cases[-1], _CAPTURED)
    except PluginFault:
        notes.append("a CUDA graph cannot hold its enqueue, so its kernels' arguments were not examined")
        return [], False
    faults = [PluginFault("stream", "enqueue", _STREAM)] if ran_elsewhere else []
    if pointers:
        kernel = pointers[0].decode(errors="replace") or "a kernel"
        text = f"it passes a host pointer as argument {pointers[1] + 1} of {kernel}; {_UPLOAD}"
        faults.append(PluginFault("host pointer", "enqueue", text))
    return faults, bool(kernels) and not ran_elsewhere


def _bad_address(fault: PluginFault, kernels_read: bool) -> PluginFault:
    if "ILLEGAL_ADDRESS" in fault.text and not kernels_read:
        text = f"a kernel uses an illegal address, most likely a host pointer such as that of its weights; {_UPLOAD}"
        return PluginFault("host pointer", fault.method, text)
    text = f"a kernel fails with {fault.text}; look for a null or freed pointer, or an index far out of bounds"
    return PluginFault("address", fault.method, text)


def _lost_on_the_way(
    loader: PluginLoader, call: Call, node: PluginNode, built: BuiltPlugin, case: Case, fault: PluginFault
) -> PluginFault | None:
    """If the plugin is right at an earlier point of its life, the fault is in the step that follows that."""

    def is_right(make: Callable[[Harness], PluginObject]) -> bool:
        try:
            with loader.process() as harness:
                Enqueuer(make(harness), built.workspace_bytes).check(call, case)
        except PluginFault:
            return False
        return True

    def created(harness: Harness) -> PluginObject:
        plugin = PluginObject.create(harness, node)
        plugin.build()
        return _attached(plugin)

    if not is_right(created):
        return None
    seen = f"({fault.text.partition('; ')[0]})"
    if is_right(lambda harness: _attached(built.load(harness, node))):
        advice = "copy every member" + ", and what initialize sets up, since that is not called" * (
            node.interface != V3
        )
        method = "attachToContext" if node.interface == V3 else "clone"
        return PluginFault(
            "clone", method, f"the plugin is right, but the copy that a context runs is not {seen}; {advice}"
        )
    method = "getFieldsToSerialize" if node.interface == V3 else "serialize"
    text = (
        f"the plugin is right until it is saved and loaded {seen}; save every value that enqueue uses, and no pointer"
    )
    return PluginFault("serialize", method, text)
