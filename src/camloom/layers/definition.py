"""A layer's definition: its reference, its shape rule and its faster versions."""

import copy
import functools
import os
import re
from collections import namedtuple
from collections.abc import Callable, Mapping, Sequence
from typing import Any, overload

import onnx.defs

from camloom.errors import ArgumentError, LayerError, quoted
from camloom.layers import registry
from camloom.layers.call import Call
from camloom.layers.kernel import Kernel, Launcher
from camloom.layers.parameters import RESERVED, Function, Parameters
from camloom.runtime import checks

Reference = Callable[..., Any]


class Layer:
    """Made by `@camloom.layer`. Call it on arrays of any library, or on a `Network`'s values."""

    def __init__(
        self,
        reference: Reference,
        *,
        name: str | None = None,
        shape: Callable[..., Any] | None = None,
        dtype: Any = None,
        outputs: Mapping[str, Any] | None = None,
        expression: Callable[..., Any] | None = None,
        cpu: Callable[..., Any] | None = None,
        cuda: str | os.PathLike[str] | Kernel | Callable[..., Any] | None = None,
    ) -> None:
        if not callable(reference):
            raise LayerError(f"@layer got {quoted(reference)}; it takes keywords only, as in @layer(cuda=SOURCE)")
        self.name = _checked_name(name or getattr(reference, "__name__", ""))
        self.parameters = parameters = Parameters(str(self), reference)
        self.outputs = _output_types(str(self), dtype, outputs)

        def version(what: str, function: Any, *extras: str) -> Function | None:
            return None if function is None else Function(f"the {what} of {self}", function, parameters, extras)

        self.reference = Function(f"the reference of {self}", reference, parameters)
        self.shape_rule, self.expression = version("shape rule", shape), version("expression", expression)
        self.cpu = version("cpu version", cpu, "out")
        self.cuda: Function | Launcher | None
        if isinstance(cuda, str | os.PathLike | Kernel):
            self.cuda = Launcher(
                self.name, cuda if isinstance(cuda, Kernel) else Kernel(cuda), parameters, self.outputs
            )
        else:
            self.cuda = version("cuda version", cuda, *RESERVED)
        functools.update_wrapper(self, reference, updated=())

    def __call__(self, *args: Any, stream: Any = None, **keywords: Any) -> Any:
        """New arrays like the first one, on its device and stream; or, given a network's values, new values."""
        tensors, given = self.parameters.bind(args, keywords)
        call = Call(self, self.parameters.settle(given))
        apply = next((tensor.__layer__ for tensor in tensors if hasattr(tensor, "__layer__")), None)
        return self.packed(apply(call, tensors) if apply else call.run(tensors, stream))

    def reference_only(self) -> "Layer":
        """The same layer without its faster versions."""
        plain = copy.copy(self)
        plain.expression = plain.cpu = plain.cuda = None
        return plain

    def packed(self, results: Sequence[Any]) -> Any:
        """One result as it is, and several as a named tuple."""
        return results[0] if len(self.outputs) == 1 else _results_type(*self.outputs)(*results)

    def __str__(self) -> str:
        return f'layer "{self.name}"'

    def __repr__(self) -> str:
        return f"<{self}>"


@overload
def layer(reference: Reference, /, **options: Any) -> Layer: ...
@overload
def layer(**options: Any) -> Callable[[Reference], Layer]: ...
def layer(reference: Reference | None = None, /, **options: Any) -> Layer | Callable[[Reference], Layer]:
    """Make a layer from its NumPy reference, and register it under the function's name. Every option may be left out.

    cuda        CUDA source, a `Kernel`, or a function of CuPy arrays that may also ask for `out` and `stream`
    cpu         a faster function with the reference's signature, which may also ask for `out`
    expression  the same in standard ONNX operators: a function of a `Network`'s values
    shape       a function from the inputs' shapes to the result's; by default, the first input's shape
    dtype       the result's; by default, the first input's
    outputs     for several results, their names and dtypes
    name        the operator's name in ONNX
    """
    for option in options:
        checks.choice("an option of @layer", option, _OPTIONS)

    def define(function: Reference) -> Layer:
        made = Layer(function, **options)
        registry.register(made)
        return made

    return define if reference is None else define(reference)


_OPTIONS = ("cuda", "cpu", "expression", "shape", "dtype", "outputs", "name")


@functools.lru_cache(maxsize=256)
def _results_type(*names: str) -> Any:
    return namedtuple("Results", names)


def _checked_name(name: Any) -> str:
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z_]\w{0,127}", name, re.ASCII):
        raise LayerError(f"a layer's name is {quoted(name)}; give name= of letters, digits and underscores")
    if onnx.defs.has(name):
        raise LayerError(f'a layer cannot be called "{name}", which is a standard ONNX operator; give another name=')
    return name


def _output_types(subject: str, dtype: Any, outputs: Any) -> dict[str, Any]:
    """Each result's dtype by name. None stands for the first input's."""
    if outputs is not None and (dtype is not None or not isinstance(outputs, Mapping) or not outputs):
        raise LayerError(f'{subject}: give dtype= for one result, or outputs={{"name": dtype, ...}} for several')
    named = outputs or {"out": dtype}
    try:
        _results_type(*named)
        return {name: None if kind is None else checks.dtype(kind) for name, kind in named.items()}
    except (ArgumentError, ValueError) as error:
        raise LayerError(f"{subject}: {error}") from None
