"""All that TensorRT does with a plugin short of running it: shapes, clones, serializing and loading."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from camloom.diagnose.plugin.instance import DATA_TYPES, V3, PluginNode, PluginObject, Serialized
from camloom.diagnose.plugin.process import Harness, PluginFault

_Places = set[tuple[str, int]]  # bytes, each by its field's name and its offset


@dataclass(frozen=True)
class BuiltPlugin:
    """What an engine holds of a plugin."""

    saved: Serialized
    workspace_bytes: int
    tactic: int
    unsteady: _Places  # bytes that differ between plugins that were made alike

    def load(self, harness: Harness, node: PluginNode) -> PluginObject:
        plugin = PluginObject.create(harness, node, self.saved)
        plugin.tactic = self.tactic
        plugin.ask("initialize")
        return plugin


def accepts(harness: Harness, node: PluginNode) -> bool:
    """Whether it takes the node's types, in linear format. In float32, other types of output are a fault."""
    plugin, case = PluginObject.create(harness, node), node.cases[0]
    types, method = plugin.ask("types", *node.described()), harness.method
    names = {number: name for name, number in DATA_TYPES.items()}
    given, wanted = [names.get(each, f"type {each}") for each in types], [x.dtype.name for x in case.answers[0]]
    supported = given == wanted and plugin.ask("supports", *node.described())[0]
    if given != wanted and "float16" not in (*given, *wanted):
        text = f"it gives {', '.join(given)}, but the reference gives {', '.join(wanted)}; make the two agree"
        raise PluginFault("type", method, text)
    plugin.destroy()
    return bool(supported)


def check_shapes(harness: Harness, node: PluginNode) -> None:
    plugin = PluginObject.create(harness, node)
    given = [plugin.shapes(case) for case in node.cases]
    method = harness.method
    for index in range(len(given[0])):
        shapes, wanted = [each[index] for each in given], [case.answers[0][index].shape for case in node.cases]
        for case, shape, right in zip(node.cases, shapes, wanted, strict=True):
            if shape != right:
                seen = f"for an input of {list(case.tensors[0].shape)} it gives {list(shape)}, not {list(right)}"
                kind, cause, advice = _shape_cause(node, shapes, wanted)
                which = f" as output {index}" if len(given[0]) > 1 else ""
                raise PluginFault(kind, method, f"{cause}{seen}{which}; {advice}")
    plugin.destroy()


def _shape_cause(
    node: PluginNode, shapes: list[tuple[int, ...]], wanted: list[tuple[int, ...]]
) -> tuple[str, str, str]:
    if node.implicit_batch:
        if len(shapes[0]) > len(wanted[0]) and shapes[0][2:] == wanted[0][1:]:
            return "batch", "the batch size is fixed in its output shape: ", f"an {node.interface} leaves that axis out"
        return "shape", "", f"an {node.interface} gets and gives shapes without the batch axis"
    if {len(shape) for shape in shapes} == {len(wanted[0])}:
        for axis, (sizes, right) in enumerate(zip(np.transpose(shapes), np.transpose(wanted), strict=True)):
            if len(set(right)) > 1 and len(set(sizes)) == 1:
                advice = f"build axis {axis} from inputs[0].d[0] itself, not from exprBuilder.constant"
                if sizes[0] < 0:
                    return "batch", "it takes the batch size for a constant, which it is not: ", advice
                return "batch", f"the batch size is fixed in its output shape, at {sizes[0]}: ", advice
    return "shape", "", "make it agree with the reference"


def build(harness: Harness, node: PluginNode, notes: list[str]) -> BuiltPlugin:
    """Serializes a plugin that was never cloned, which is what the clones are then compared with."""
    states = []
    plugins = [PluginObject.create(harness, node) for _ in range(2)]
    for plugin in plugins:
        plugin.build()
        states.append(plugin.serialize())
    unsteady = _differences(*states)
    if unsteady:
        notes.append(f"{_named(unsteady)} differs between plugins that were made alike: is it a pointer, or never set?")
    workspace_bytes = plugin.ask("workspace", *node.described())[0]
    if not 0 <= workspace_bytes < 1 << 40:
        text = f"it asks for {workspace_bytes % (1 << 64):,} bytes, as when a size of -1 is multiplied in"
        raise PluginFault("workspace", harness.method, text + "; use the descriptions' max" * (node.interface == V3))
    harness.ask("invert")
    keeps_fields = _differences(states[1], plugin.serialize()) - unsteady
    harness.ask("invert")
    if keeps_fields:
        notes.append("it keeps a pointer to a field's data, which must then outlive the builder; copying it is safer")
    for each in plugins:
        each.destroy("terminate")
    return BuiltPlugin(states[1], workspace_bytes, plugin.tactic, unsteady)


def check_clones(harness: Harness, node: PluginNode, built: BuiltPlugin) -> None:
    """The network keeps a clone, and whoever made the plugin may destroy it. The builder clones that clone."""
    lost = "the clone lacks some of the plugin's state: {}; copy every member"
    shared = "the clone depends on its original, which TensorRT may destroy first: {}; copy what its pointers point to"
    for kind, text in (("clone", lost), ("lifetime", shared)):
        original = PluginObject.create(harness, node)
        clone = original.copy()
        if kind == "lifetime":
            original.destroy()
        with _blamed_on(kind, "clone", text):
            if any(clone.shapes(case) != [x.shape for x in case.answers[0]] for case in node.cases):
                raise PluginFault("shape", "clone", "its output has another shape")
            clone.build()
            _compare(built, clone)
            second = clone.copy()
            if not node.implicit_batch:  # an older interface is configured only once
                second.ask("configure", *node.described())
                second.reshape(node.cases[len(node.cases) // 2])
            _compare(built, second)
        with _blamed_on(
            "lifetime", "clone", "a clone and its original cannot both be destroyed: {}; give each its own"
        ):
            second.destroy()
            clone.destroy("terminate")
            if kind == "clone":
                original.destroy()


def check_loading(harness: Harness, node: PluginNode, built: BuiltPlugin) -> None:
    """In a process that did not build it, as an engine is loaded and given a context."""
    plugin = built.load(harness, node)
    method = "createPlugin" if node.interface == V3 else "deserializePlugin"
    changed = "a loaded plugin is not what was saved: {}; read the same values as were written, in the same order"
    with _blamed_on("serialize", method, changed):
        _compare(built, plugin)
    context = plugin.copy("context")
    method = "attachToContext" if node.interface == V3 else "clone"
    context.ask("attach")
    with _blamed_on("clone", method, "a context's copy lacks some of the plugin's state: {}; copy every member"):
        context.reshape(node.cases[len(node.cases) // 2])
        _compare(built, context)
    for case in node.cases:
        context.reshape(case)
    context.destroy("detach")
    plugin.destroy("terminate")


@contextmanager
def _blamed_on(kind: str, method: str, text: str) -> Iterator[None]:
    """The same calls went well with a plugin straight from its creator, so the cause lies in how this one was made."""
    try:
        yield
    except PluginFault as fault:
        if fault.kind not in ("crash", "error", "serialize", "shape"):
            raise
        seen = fault.text.partition("; ")[0]
        raise PluginFault(
            kind, method, text.format(f"in {fault.method}, {seen}" if fault.method != method else seen)
        ) from None


def _compare(built: BuiltPlugin, plugin: PluginObject) -> None:
    if places := _differences(built.saved, plugin.serialize()) - built.unsteady:
        raise PluginFault("serialize", plugin.harness.method, f"{_named(places)} differs")


def _differences(one: Serialized, other: Serialized) -> _Places:
    """At most some thousands for each field. A change of length is at -1."""
    first, second = ({"": x} if isinstance(x, bytes) else {field.name: field.data for field in x} for x in (one, other))
    places = set()
    for name in first.keys() | second.keys():
        a, b = (np.frombuffer(each.get(name, b""), np.uint8) for each in (first, second))
        places |= {(name, at) for at in ([-1] if a.size != b.size else np.flatnonzero(a != b)[:4096].tolist())}
    return places


def _named(places: _Places) -> str:
    name, offset = min(places)
    if name:
        return f'the field "{name}"'
    return "the number of bytes" if offset < 0 else f"the serialized value at byte {offset:,}"
