"""Checking a compiled TensorRT plugin against a layer's reference, without TensorRT.

A plugin is a C++ class, so a program of ours, in `harness/`, can call it as TensorRT would. `lifecycle` holds what
needs no GPU, and `running` the rest. Each stage has a new process, so one crash hides no other fault.
"""

import os
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from camloom.diagnose.layer.cases import Case, Cases
from camloom.diagnose.plugin import lifecycle
from camloom.diagnose.plugin.fields import FieldPlan, PluginField
from camloom.diagnose.plugin.instance import DATA_TYPES, V3, PluginNode, PluginObject
from camloom.diagnose.plugin.library import open_library
from camloom.diagnose.plugin.process import UNRUN, Harness, PluginFault, PluginLoader
from camloom.diagnose.plugin.running import check_enqueue
from camloom.diagnose.report import Finding, Report
from camloom.engine import BatchProfile
from camloom.errors import ArgumentError, LayerError, quoted, suggest
from camloom.layers import Layer
from camloom.layers.call import Call
from camloom.runtime import checks


def check_plugin(
    library: str | os.PathLike[str],
    layer: Layer,
    examples: Sequence[Any],
    keywords: Mapping[str, Any],
    include: Sequence[str | os.PathLike[str]] = (),
    creator: str | None = None,
    batch: Any = (1, 8, 32),
    device: str = "auto",
    tolerance: float | None = None,
) -> Report:
    """`examples` and `keywords` are those of a call of the layer. Further keywords are the plugin's fields, as text."""
    arrays, given = layer.parameters.bind(examples, keywords)
    extra = {name: str(given.pop(name)) for name in list(given) if name not in layer.parameters.attributes}
    call = Call(layer, layer.parameters.settle(given))
    tensors = [np.array(array, order="C") for array in arrays]
    if not tensors[0].ndim or not all(tensor.size for tensor in tensors):
        raise ArgumentError(
            f"the example is {list(tensors[0].shape)}; it needs a batch axis, and no array may be empty"
        )
    tolerance = None if tolerance is None else checks.number("tolerance", tolerance, 0, 1)
    opened, report = open_library(library, include), Report(f'plugin "{Path(library).name}"')
    try:
        cases = Cases(call, tensors, BatchProfile.of(batch), tolerance)
    except LayerError as error:
        return Report(report.subject, [Finding("error", "reference", str(error))])
    with tempfile.TemporaryDirectory() as links:
        trial = _PluginCheck(PluginLoader(opened, Path(links), device), cases, report)
        for node in trial.stage(lambda harness: trial.introduce(harness, creator, extra)) or ():
            if not report.findings:
                trial.check(node)
    report.notes, report.unchecked = (list(dict.fromkeys(lines)) for lines in (report.notes, report.unchecked))
    return report


class _PluginCheck:
    def __init__(self, loader: PluginLoader, cases: Cases, report: Report) -> None:
        self._loader, self._cases, self._report = loader, cases, report
        self._layer = cases.call.layer
        self._faults = 0

    def stage(self, work: Callable[[Harness], Any], passed: str | None = None) -> Any:
        """What `work` gives in a new process, or None after a fault."""
        try:
            with self._loader.process() as harness:
                result = work(harness)
        except PluginFault as fault:
            return self._add(fault)
        self._report.passed += [passed] if passed else []
        return result

    def _add(self, fault: PluginFault) -> None:
        self._faults += 1
        if fault.kind == UNRUN:
            self._report.unchecked.append(f"the check stopped in {fault.method}: {fault.text}")
        elif (finding := Finding(fault.kind, fault.method, fault.text)) not in self._report.findings:
            self._report.findings.append(finding)

    def introduce(self, harness: Harness, wanted: str | None, extra: Mapping[str, str]) -> list[PluginNode]:
        """Finds the creator, its fields and its interface, and gives the nodes whose types the plugin takes."""
        creator, layer, version = self._choose(wanted), self._layer, self._loader.library.version
        names = harness.ask("fields", creator)
        declared = {name.decode(errors="replace"): kind for name, kind in zip(names[::2], names[1::2], strict=True)}
        plan = FieldPlan(declared, self._cases.call.attributes, layer.parameters.weights, extra, version[0])
        notes = self._report.notes
        if plan.unpassed:
            notes.append(f"the plugin declares no field for {', '.join(plan.unpassed)}")
        if plan.unset:
            notes.append(f"its fields {', '.join(plan.unset)} got no value; name them in the layer, or give --set")
        if as_inputs := [name for name in layer.parameters.weights if name not in plan.weights]:
            notes.append(f"it gets {', '.join(as_inputs)} as an input, since it has no field of that name")
        nodes = self._nodes(creator, plan)
        plugin = PluginObject.create(harness, nodes[0])
        *texts, outputs = plugin.ask("describe")
        interface, *identity = (text.decode(errors="replace") for text in texts)
        name, number = self._loader.creators[creator]
        self._report.subject = f'plugin "{name}" ({interface}, with the headers of TensorRT {version[0]}.{version[1]})'
        if identity != [name, number]:
            text = (
                f"it calls itself {':'.join(identity)}, but its creator is {name}:{number}, so no engine with it loads"
            )
            self._add(
                PluginFault("name", "getPluginName" if interface == V3 else "getPluginType", f"{text}; make them agree")
            )
        if outputs != len(layer.outputs):
            raise PluginFault("shape", "getNbOutputs", f"it gives {outputs}, but {layer} has {len(layer.outputs)}")
        nodes = [replace(node, interface=interface) for node in nodes]
        taken = [node for node in nodes if lifecycle.accepts(harness, node)]
        for dtype in {_dtype(node) for node in nodes} - {_dtype(node) for node in taken}:
            notes.append(f"it does not take {dtype} in linear format")
        if not taken:
            raise PluginFault(UNRUN, harness.method, "it takes none of the reference's types in linear format")
        return taken

    def _choose(self, wanted: str | None) -> int:
        creators = [f"{name}:{version}" for name, version in self._loader.creators]
        if not creators:
            text = (
                "it registers no creator, so no engine with it can be loaded; add "
                "REGISTER_TENSORRT_PLUGIN(YourCreator), or if it has that, --include the headers it was compiled with"
            )
            raise PluginFault("name", "the library", text)
        name = wanted or self._layer.name
        matches = [i for i, each in enumerate(creators) if name in (each, each.rpartition(":")[0])]
        if len({creators[i] for i in matches}) == 1 or (len(set(creators)) == 1 and not wanted):
            return (matches or [0])[0]
        if matches:
            raise ArgumentError(f"the library has {', '.join(creators[i] for i in matches)}; choose with --creator")
        raise ArgumentError(
            f"the library has no plugin {quoted(name)}; name one with --creator: {suggest(name, creators)}"
        )

    def _nodes(self, creator: int, plan: FieldPlan) -> list[PluginNode]:
        """Odd sizes are left out, since a plugin may be written for one size of picture."""
        names, cases = self._layer.parameters.tensors, self._cases
        inputs = [index for index, name in enumerate(names) if name not in plan.weights]
        groups: dict[tuple[str, tuple[PluginField, ...]], list[Case]] = {}
        for case in (case for case in cases.all if case.name != "odd sizes"):
            for array in [*(case.tensors[index] for index in inputs), *case.answers[0]]:
                old = array.dtype == np.int64 and self._loader.library.version[0] < 10
                if old or array.dtype.name not in DATA_TYPES or array.ndim > 8:
                    raise ArgumentError(
                        f"this TensorRT has no tensors of {array.dtype}{list(array.shape)}; use another type"
                    )
            fields = plan.fields(dict(zip(names, case.tensors, strict=True)))
            groups.setdefault((case.tensors[0].dtype.name, fields), []).append(case)
        return [
            PluginNode(creator, "", fields, inputs, cases.batched, sorted(group, key=lambda x: len(x.tensors[0])))
            for (_, fields), group in groups.items()
        ]

    def check(self, node: PluginNode) -> None:
        report, loader, before = self._report, self._loader, self._faults
        batches = ", ".join(dict.fromkeys(str(len(case.tensors[0])) for case in node.cases))
        at = f"in {_dtype(node)} at batch {batches}"
        self.stage(lambda harness: lifecycle.check_shapes(harness, node), f"shapes, {at}")
        shapes_are_right = self._faults == before
        if built := self.stage(lambda harness: lifecycle.build(harness, node, report.notes)):
            if shapes_are_right:
                self.stage(lambda harness: lifecycle.check_clones(harness, node, built), f"clones, in {_dtype(node)}")
            if self._faults == before or not shapes_are_right:
                loaded = f"serializing, and loading in a new process, in {_dtype(node)}"
                self.stage(lambda harness: lifecycle.check_loading(harness, node, built), loaded)
        if loader.why_no_gpu:
            report.unchecked.append(f"enqueue was NOT run: {loader.why_no_gpu}; check it on a GPU")
        elif self._faults > before:
            report.unchecked.append("enqueue was NOT run; mend the above first")
        else:
            self._run(node, built, at)

    def _run(self, node: PluginNode, built: lifecycle.BuiltPlugin, at: str) -> None:
        notes: list[str] = []
        faults = list(check_enqueue(self._loader, self._cases.call, node, built, notes))
        for fault in faults:
            if self._loader.library.wants_handles and fault.kind != "stream":
                text = f"it may need TensorRT 8's cuDNN or cuBLAS handle, which the harness lacks: {fault.text}"
                fault = PluginFault(UNRUN, fault.method, text)
            self._add(fault)
        if not faults:
            self._report.passed.append(f"enqueue, {at}")
            self._report.notes += notes


def _dtype(node: PluginNode) -> str:
    return str(node.cases[0].tensors[0].dtype)
