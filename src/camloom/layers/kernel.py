"""A layer's CUDA source: which kernel, what it is given, and on what grid."""

import math
import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import partial
from pathlib import Path
from typing import Any

from camloom.errors import LayerError, quoted
from camloom.files import read_text
from camloom.layers.declaration import Argument, read_declaration
from camloom.layers.indexing import needed_axes
from camloom.layers.parameters import Function, Parameters
from camloom.layers.terms import Term

Setting = int | Sequence[int] | Callable[..., Any]
_Getter = Callable[[Sequence[Any], Mapping[str, Any]], Any]
_AXES = ("batch", "channels", "height", "width")
_INPUT_NAMES = ("x", "in", "input", "src", "bottom")
_RESULT_NAMES = ("out", "output", "dst", "top")
_COUNTS = ("n", "count", "size", "numel", "total")


@dataclass(frozen=True)
class Kernel:
    """A kernel as it is, with its own arguments and grid.

    `source` is text, or a Path. `name` picks one of several kernels. `args`, `grid`, `block` and `shared` (bytes)
    may be functions of the layer's inputs and, by name, of its weights, its attributes and `out`. By default,
    arguments are matched by name, and there is one thread for each element of the first result.
    """

    source: str | os.PathLike[str]
    name: str | None = None
    _: KW_ONLY
    args: Callable[..., Sequence[Any]] | None = None
    grid: Setting | None = None
    block: Setting = 256
    shared: Setting = 0
    options: Sequence[str] = ()  # for NVRTC


class Launcher:
    """A `Kernel` as a layer's cuda version. All that can be wrong without a GPU is found when it is made."""

    wants = frozenset({"out"})

    def __init__(self, layer: str, kernel: Kernel, parameters: Parameters, outputs: Mapping[str, Any]) -> None:
        self.subject = f'the kernel of layer "{layer}"'
        self.source, self.options = kernel.source, tuple(kernel.options)
        if str(self.source).endswith(".so"):
            raise LayerError(
                f"{self.subject} is {quoted(str(self.source))}, a compiled library; give the kernel's source, "
                "or load a TensorRT plugin with Engine.build(..., plugins=[...])"
            )
        if not isinstance(self.source, str) or self.source.endswith((".cu", ".cuh")):
            path = Path(self.source)
            self.source, self.options = (
                read_text(path, "the CUDA source"),
                (*self.options, f"-I{path.resolve().parent}"),
            )
        try:
            self.declaration = read_declaration(self.source, kernel.name)
        except LayerError as error:
            raise LayerError(f'layer "{layer}": {error}') from None
        self._settings = {
            name: Function(f"{name}= of {self.subject}", value, parameters, ["out"]) if callable(value) else value
            for name in ("args", "grid", "block", "shared")
            if (value := getattr(kernel, name)) is not None
        }
        self._axes = needed_axes(self.source, self.declaration.symbol)
        self._getters = [] if kernel.args else self._match(parameters, list(outputs))

    def _match(self, parameters: Parameters, outputs: list[str]) -> list[_Getter]:
        """Pointers go by name, and the others in order: the const ones to inputs and weights, the rest to results."""
        arguments, names = self.declaration.arguments, parameters.tensors + outputs
        pointers = [argument for argument in arguments if argument.pointer]
        if len(pointers) != len(names):
            raise LayerError(
                f"{self.subject} takes {len(pointers)} pointers, but the layer has {len(names)} arrays "
                f"({', '.join(names)}); say what it gets with Kernel(source, args=...)"
            )
        places = {argument: names.index(argument.name) for argument in pointers if argument.name in names}
        for usual, place in ((_INPUT_NAMES, 0), (_RESULT_NAMES, len(parameters.tensors))):
            named = [
                x for x in pointers if x not in places and re.sub(r"^d_|_(data|ptr)$", "", x.name.lower()) in usual
            ]
            if named and place not in places.values() and not (place and named[0].const):
                places[named[0]] = place
        free = [index for index in range(len(names)) if index not in places.values()]
        unnamed = sorted((argument for argument in pointers if argument not in places), key=lambda x: not x.const)
        places.update(zip(unnamed, free, strict=True))
        for argument, place in places.items():
            if argument.const and place >= len(parameters.tensors):
                raise LayerError(
                    f'{self.subject} would get the result as "{argument.name}", which is const; '
                    "say what it gets with Kernel(source, args=...)"
                )
        return [
            partial(_array, places[argument]) if argument.pointer else self._number(argument, parameters)
            for argument in arguments
        ]

    def _number(self, argument: Argument, parameters: Parameters) -> _Getter:
        name, first_result = argument.name, len(parameters.tensors)
        if name in parameters.attributes:
            return lambda arrays, attributes: attributes[name]
        if name in _COUNTS:
            return lambda arrays, attributes: arrays[first_result].size
        if name in _AXES:
            return lambda arrays, attributes: (*arrays[0].shape, 1, 1, 1, 1)[_AXES.index(name)]
        if name == "plane":
            return lambda arrays, attributes: math.prod(arrays[0].shape[2:])
        known = ", ".join([*parameters.attributes, "n", *_AXES, "plane"])
        raise LayerError(
            f"{self.subject} takes {quoted(name)}; call it one of {known}, or give Kernel(source, args=...)"
        )

    def __call__(self, tensors: Sequence[Any], keywords: Mapping[str, Any]) -> None:
        from camloom.layers.launch import launch

        results = _listed(keywords["out"])
        if any(result.size for result in results):
            values, grid, block, shared = self.settings(tensors, keywords)
            launch(self, tensors[0].dtype.name, values, results, grid, block, int(shared))

    def rehearse(self, tensors: Sequence[Any], out: Any, attributes: Mapping[str, Any]) -> None:
        """Raise what a launch would for its argument count and its grid. The arrays are NumPy's."""
        try:
            if any(result.size for result in _listed(out)):
                self.settings(tensors, {**attributes, "out": out})
        except LayerError as error:
            if error.__cause__ is None:  # otherwise the user's function raised, perhaps for want of CuPy's arrays
                raise

    def settings(
        self, tensors: Sequence[Any], keywords: Mapping[str, Any]
    ) -> tuple[Sequence[Any], tuple[Any, ...], tuple[Any, ...], Any]:
        """The arguments, the grid, the block and the shared bytes. Sizes may be integers or `Term`s."""
        results, arguments = _listed(keywords["out"]), self.declaration.arguments

        def setting(name: str, default: Any = None) -> Any:
            value = self._settings.get(name, default)
            return value(tensors, keywords) if isinstance(value, Function) else value

        block = self._dimensions("block", setting("block"))
        threads = math.prod(block)
        grid = self._dimensions("grid", setting("grid", (results[0].size + (threads - 1)) // threads))
        self._check_axes(grid, block)
        values = setting("args", [getter([*tensors, *results], keywords) for getter in self._getters])
        if not isinstance(values, list | tuple) or len(values) != len(arguments):
            count = len(values) if isinstance(values, list | tuple) else quoted(values)
            names = ", ".join(argument.name for argument in arguments)
            raise LayerError(f"{self.subject} takes {len(arguments)} arguments ({names}), but args= gives {count}")
        return values, grid, block, setting("shared")

    def _check_axes(self, grid: tuple[int, ...], block: tuple[int, ...]) -> None:
        """On an axis that the launch lacks, every thread has the index 0, and most of the result is never written."""
        for axis in self._axes:
            # A function may give a size of 1 for a small input. A constant 1 is the same as no axis.
            in_grid, in_block = (
                len(sizes) > axis.number and (isinstance(self._settings.get(name), Function) or sizes[axis.number] > 1)
                for name, sizes in (("grid", grid), ("block", block))
            )
            if not (in_grid or in_block) or (axis.by_block and "grid" not in self._settings):
                raise LayerError(
                    f"{self.subject} is {axis.number + 1}-D (it reads {axis}), but its launch lacks that axis, with "
                    f"grid={grid} and block={block}; give Kernel(source, grid=..., block=...) a size for each axis"
                )

    def _dimensions(self, name: str, value: Any) -> tuple[Any, ...]:
        sizes = tuple(value) if isinstance(value, list | tuple) else (value,)
        known = [size for size in sizes if not (isinstance(size, Term) and size.whole)]
        if not 1 <= len(sizes) <= 3 or not all(hasattr(size, "__index__") and size >= 1 for size in known):
            raise LayerError(
                f"{name}= of {self.subject} is {quoted(value)}; it must be 1 to 3 integers, each 1 or more"
            )
        return tuple(size if isinstance(size, Term) else int(size) for size in sizes)


def _listed(out: Any) -> list[Any]:
    return list(out) if isinstance(out, tuple) else [out]


def _array(place: int, arrays: Sequence[Any], attributes: Mapping[str, Any]) -> Any:
    return arrays[place]
