"""A layer's attributes and weights as the fields that a plugin's creator declares."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from camloom.errors import ArgumentError, quoted, suggest

# By PluginFieldType.
_DTYPES = {0: "float16", 1: "float32", 2: "float64", 3: "int8", 4: "int16", 5: "int32", 10: "int64"}
_FLOAT32, _INT32, _CHAR, _DIMS = 1, 5, 6, 7


class PluginField(NamedTuple):
    name: str
    type: int
    length: int
    data: bytes


class FieldPlan:
    """Which of the layer's values become fields. A weight that the creator has no field for is an input."""

    def __init__(
        self,
        declared: Mapping[str, int],
        attributes: Mapping[str, Any],
        weights: Sequence[str],
        extra: Mapping[str, str],
        major: int,
    ) -> None:
        self._declared, self._extent = declared, np.int64 if major >= 10 else np.int32
        self.weights = {name: field for name in weights if (field := self._field_for(name))}
        for name in extra:
            if not self._field_for(name):
                known = (
                    suggest(name, [*attributes, *weights, *declared]) if attributes or declared else "they have none"
                )
                raise ArgumentError(f"neither the layer nor the plugin has an attribute {quoted(name)}; {known}")
        given = {name: value for name, value in attributes.items() if value is not None}
        # The ONNX parser passes only declared fields. A creator that declares none is meant for the API.
        self.unpassed = [name for name in given if declared and not self._field_for(name)]
        self._values = {self._field_for(name) or name: given[name] for name in given if name not in self.unpassed}
        self._values |= {self._field_for(name): self._from_text(name, text) for name, text in extra.items()}
        self.unset = [name for name in declared if name not in {*self._values, *self.weights.values()}]

    def _field_for(self, name: str) -> str:
        alike = (each for each in self._declared if each.replace("_", "").lower() == name.replace("_", "").lower())
        return name if name in self._declared else next(alike, "")

    def _from_text(self, name: str, text: str) -> Any:
        if self._declared[self._field_for(name)] == _CHAR:
            return text
        try:
            return [int(x) if x.strip().lstrip("-").isdigit() else float(x) for x in text.strip("[]()").split(",")]
        except ValueError:
            raise ArgumentError(f"--set {name} is {quoted(text)}; the plugin's field takes numbers") from None

    def fields(self, tensors: Mapping[str, Any]) -> tuple[PluginField, ...]:
        """In the order of their declaration, since many creators take them by position."""
        values = self._values | {field: tensors[name] for name, field in self.weights.items()}
        return tuple(self._encoded(name, values[name]) for name in self._declared or values if name in values)

    def _encoded(self, name: str, value: Any) -> PluginField:
        if isinstance(value, str):
            return PluginField(name, _CHAR, len(value.encode()), value.encode() + b"\0")
        array, kind = np.ravel(value), self._declared.get(name)
        if kind == _DIMS and array.size <= 8:
            return PluginField(name, kind, 1, np.array([array.size, *array, *[0] * 8][:9], self._extent).tobytes())
        if kind not in _DTYPES:
            kind = _FLOAT32 if array.dtype.kind == "f" else _INT32
        with np.errstate(all="ignore"):
            converted = array.astype(_DTYPES[kind])
        if converted.dtype.kind == "i" and (converted != array).any():
            raise ArgumentError(f"{name} is {quoted(value)}, but the plugin's field holds {converted.dtype}")
        return PluginField(name, kind, array.size, converted.tobytes())
