"""A plugin object in the harness's process, and the node that it is asked about."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from camloom.diagnose.layer.cases import Case
from camloom.diagnose.plugin.fields import PluginField
from camloom.diagnose.plugin.process import Harness, PluginFault

DATA_TYPES = {"float32": 0, "float16": 1, "int8": 2, "int32": 3, "bool": 4, "uint8": 5, "int64": 8}
V3, DYNAMIC = "IPluginV3", "IPluginV2DynamicExt"
Serialized = bytes | tuple[PluginField, ...]


@dataclass(frozen=True)
class PluginNode:
    """A node in one engine, so of one type and one set of fields. Its cases differ only in their batch."""

    creator: int
    interface: str
    fields: tuple[PluginField, ...]
    inputs: Sequence[int]  # which of a case's tensors the plugin gets as inputs
    batched: Sequence[bool]  # for each of a case's tensors
    cases: Sequence[Case]  # by rising batch

    @property
    def implicit_batch(self) -> bool:
        return self.interface not in (V3, DYNAMIC)

    def shapes(self, case: Case) -> list[tuple[int, ...]]:
        """Of the inputs and then the outputs, as the plugin sees them."""
        inputs = [case.tensors[i].shape[self.implicit_batch and self.batched[i] :] for i in self.inputs]
        return inputs + [answer.shape[self.implicit_batch :] for answer in case.answers[0]]

    def described(self, case: Case | None = None, *, settled: bool = False) -> list[int]:
        """For harness/plugins.h. Sizes that follow the batch are -1, until they are `settled` for a run."""
        usual = case or self.cases[len(self.cases) // 2]
        arrays = [*(usual.tensors[i] for i in self.inputs), *usual.answers[0]]
        numbers = [len(self.inputs), len(usual.answers[0]), len((case or self.cases[-1]).tensors[0])]
        ranges = zip(arrays, *map(self.shapes, (self.cases[0], usual, self.cases[-1])), strict=True)
        for array, low, now, high in ranges:
            sizes = now if settled else [a if a == b else -1 for a, b in zip(low, high, strict=True)]
            numbers.append(DATA_TYPES[array.dtype.name])
            for shape in (sizes, low, now, high):
                numbers += [len(shape), *shape]
        return numbers


class PluginObject:
    def __init__(self, harness: Harness, node: PluginNode, handle: int) -> None:
        self.harness, self.node, self._handle = harness, node, handle
        self.tactic = 0

    @classmethod
    def create(cls, harness: Harness, node: PluginNode, saved: Serialized | None = None) -> "PluginObject":
        """From the node's fields, or as an engine is loaded."""
        if isinstance(saved, bytes):
            return cls(harness, node, harness.ask("deserialize", node.creator, saved)[0])
        fields = node.fields if saved is None else saved
        values = [value for field in fields for value in field]
        return cls(harness, node, harness.ask("create", node.creator, saved is not None, len(fields), *values)[0])

    def ask(self, request: str, *arguments: int | bytes) -> list[Any]:
        return self.harness.ask(request, self._handle, *arguments)

    def copy(self, request: str = "clone") -> "PluginObject":
        made = PluginObject(self.harness, self.node, self.ask(request)[0])
        made.tactic = self.tactic
        return made

    def shapes(self, case: Case) -> list[tuple[int, ...]]:
        shapes = [tuple(np.frombuffer(x, np.int64).tolist()) for x in self.ask("shapes", *self.node.described(case))]
        return [(len(case.tensors[0]), *shape) for shape in shapes] if self.node.implicit_batch else shapes

    def build(self) -> None:
        """What the builder does before it runs or serializes a plugin."""
        self.tactic = self.ask("configure", *self.node.described())[0]
        self.ask("initialize")
        self.reshape(self.node.cases[len(self.node.cases) // 2])

    def reshape(self, case: Case) -> None:
        self.ask("reshape", *self.node.described(case, settled=True), self.tactic)

    def serialize(self) -> Serialized:
        values = self.ask("serialize")
        if self.node.interface == V3:
            rows = zip(*[iter(values)] * 4, strict=True)
            return tuple(PluginField(name.decode(errors="surrogateescape"), *rest) for name, *rest in rows)
        written, data = values
        if written != len(data):
            effect = "overwrites what follows in the engine" if written > len(data) else "leaves the rest undefined"
            raise PluginFault(
                "serialize",
                "serialize",
                f"it writes {written:,} bytes, but getSerializationSize says {len(data):,}, so it {effect}; "
                "make the two count the same values",
            )
        return bytes(data)

    def destroy(self, *steps: str) -> None:
        for step in (*steps, "destroy"):
            self.ask(step)
