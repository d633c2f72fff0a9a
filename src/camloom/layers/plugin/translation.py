"""A layer's shape rule and launch as C++, found by running its functions on `Term`s."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from camloom.errors import LayerError, quoted
from camloom.layers.declaration import C_TYPES, DTYPES, Argument
from camloom.layers.definition import Layer
from camloom.layers.kernel import Launcher
from camloom.layers.terms import Term, TracedArray

Sizes = tuple[int | None, ...]  # None for a size that may be any
_RANKS = range(1, 7)
_WEIGHT_RANKS = (1, 2, 4, 3)
FIELD_TYPES = {bool: "int64_t", int: "int64_t", float: "double"}
# Only tensors of these types can be in an engine.
TENSOR_TYPES = {
    "float32": "kFLOAT",
    "float16": "kHALF",
    "int8": "kINT8",
    "uint8": "kUINT8",
    "int32": "kINT32",
    "int64": "kINT64",
    "bool": "kBOOL",
}


@dataclass(frozen=True)
class Branch:
    """The code for inputs of certain ranks, or of any if `shapes` is empty."""

    shapes: Mapping[int, Sizes]  # by the input's place
    shape_lines: list[str]
    launch_lines: list[str]
    dtypes: list[str]  # of the inputs and then the outputs


@dataclass(frozen=True)
class Translation:
    branches: list[Branch]
    fields: dict[str, str]  # the attributes that the node gives, with their C++ types
    fixed: dict[str, Any]  # those that are written into the code


def translate(layer: Layer, shapes: Mapping[str, tuple[int, ...]], attributes: Mapping[str, Any]) -> Translation:
    """As little is fixed as the layer's functions allow: first nothing, then attributes, then the examples' sizes."""
    kinds = layer.parameters.attributes
    scalars = {name: FIELD_TYPES[kind] for name, kind in kinds.items() if kind in FIELD_TYPES}
    floats = {name: kind for name, kind in scalars.items() if kind == "double"}
    has_examples = layer.parameters.inputs[0] in shapes
    failure = None
    lacking: list[str] = []
    for fix_sizes in (False, True)[: 1 + has_examples]:
        for fields in (scalars, floats, {}):
            if unknown := [name for name in kinds if name not in fields and name not in attributes]:
                lacking = lacking or unknown
                continue
            fixed = {name: attributes[name] for name in kinds if name not in fields}
            values = fixed | {name: Term(f"a.{name}_", kind != "double") for name, kind in fields.items()}
            branches: list[Branch] = []
            for options in _shapes_to_try(layer, shapes, fix_sizes):
                for sizes in options:
                    try:
                        branch = _branch(layer, sizes, values, fix_sizes)
                    except LayerError as error:
                        failure = error
                    else:
                        branches += [branch] * (branch not in branches)
                        break
            if branches:
                return Translation(branches, fields, fixed)
    wanted = [f"--set {name}=VALUE" for name in lacking] + ["--input SHAPE"] * (not has_examples and bool(failure))
    advice = f"give {' and '.join(wanted)}, to fix that in the code" if wanted else "use only arithmetic on sizes"
    raise LayerError(f"{layer} cannot be translated to C++: {failure or 'an attribute is not one number'}; {advice}")


def _shapes_to_try(layer: Layer, known: Mapping[str, tuple[int, ...]], fix: bool) -> Iterator[list[list[Sizes]]]:
    """For each rank of the inputs, some guesses at the ranks of the weights."""
    inputs = layer.parameters.inputs

    def sizes(name: str, rank: int) -> Sizes:
        if name not in known:
            return (None,) * rank
        free = len(known[name]) if not fix else name in inputs
        return (None,) * free + known[name][free:]

    for rank in _RANKS[: 1 if inputs[0] in known else None]:
        yield [
            [sizes(name, rank if name in inputs else weight_rank) for name in layer.parameters.tensors]
            for weight_rank in _WEIGHT_RANKS
        ]


def _branch(layer: Layer, sizes: list[Sizes], attributes: Mapping[str, Any], fix_sizes: bool) -> Branch:
    kernel, rule, count = layer.cuda, layer.shape_rule, len(layer.outputs)
    assert isinstance(kernel, Launcher)
    inputs = [TracedArray("in", index, each) for index, each in enumerate(sizes)]
    if rule is None:
        shape_lines, ranks = [f"outputs[{index}] = inputs[0];" for index in range(count)], [len(sizes[0])] * count
    else:
        shapes = [
            tuple(Term(f"size({index}, {axis})") if size is None else size for axis, size in enumerate(each))
            for index, each in enumerate(sizes)
        ]
        given = rule(shapes, attributes)
        results = [given] if count == 1 else given
        if not isinstance(results, list | tuple) or len(results) != count or not all(map(_is_shape, results)):
            raise LayerError(f"{rule.subject} gives {quoted(given)}; it must give up to 8 integers for each result")
        shape_lines = [f"outputs[{i}] = shape(builder, {', '.join(map(str, x))});" for i, x in enumerate(results)]
        shape_lines, ranks = [line.replace(", )", ")") for line in shape_lines], list(map(len, results))
        for name, each in zip(layer.parameters.tensors, inputs, strict=True):
            each.rank_matters |= name in layer.parameters.inputs or name in rule.wants
    outputs = [TracedArray("out", index, (None,) * rank) for index, rank in enumerate(ranks)]
    values, grid, block, shared = kernel.settings(inputs, {**attributes, "out": layer.packed(outputs)})
    inputs[0].rank_matters |= any(each.rank_matters for each in outputs)

    arrays, generic = inputs + outputs, kernel.declaration.generic
    pairs = list(zip(kernel.declaration.arguments, values, strict=True))
    pointed = {id(value): DTYPES.get(argument.type) for argument, value in pairs if argument.pointer}
    first = pointed.get(id(inputs[0])) or "float32"
    declared = [first] * len(inputs) + [first if kind is None else kind.name for kind in layer.outputs.values()]
    dtypes = [pointed.get(id(array)) or dtype for array, dtype in zip(arrays, declared, strict=True)]
    for dtype in set(dtypes) - TENSOR_TYPES.keys():
        raise LayerError(f"{kernel.subject} has an array of {dtype}, which TensorRT lacks")
    symbol = kernel.declaration.symbol + (f"<{C_TYPES[first]}>" if generic else "")
    passed = [f"    {_passed(each, value, generic, first)}" for each, value in pairs]
    launch_lines = [
        f"dim3 grid({_listed(grid)}), block({_listed(block)});",
        f"size_t sharedBytes = {Term.of(shared)};",
        f"auto kernel = ::{symbol};",
        "cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, sharedBytes);",
        "kernel<<<grid, block, sharedBytes, stream>>>(",
        *[f"{text}{');' if i + 1 == len(passed) else ','}  // {pairs[i][0].name}" for i, text in enumerate(passed)],
    ]
    if not isinstance(shared, Term) and shared <= 48 << 10:
        del launch_lines[3]
    if not passed:
        launch_lines[-1] += ");"
    needed = {i: sizes[i] for i, each in enumerate(inputs) if each.rank_matters or (fix_sizes and any(sizes[i]))}
    return Branch(needed, shape_lines, launch_lines, dtypes)


def _is_shape(shape: Any) -> bool:
    return isinstance(shape, list | tuple) and len(shape) <= 8 and all(Term.of(size).whole for size in shape)


def _listed(sizes: Sequence[Any]) -> str:
    return ", ".join(Term.of(size).text for size in sizes)


def _passed(argument: Argument, value: Any, generic: str | None, first: str) -> str:
    kind = C_TYPES[first] if argument.type == generic else argument.type
    if argument.pointer and isinstance(value, TracedArray):
        is_input = value.pointer.startswith("in")
        pointer = f"const_cast<void*>({value.pointer})" if is_input and not argument.const else value.pointer
        return f"static_cast<{kind}{' const' * argument.const}*>({pointer})"
    if argument.pointer and value is None:
        return "nullptr"
    if argument.pointer or isinstance(value, TracedArray) or (argument.type != generic and kind not in DTYPES):
        raise LayerError(f"the kernel's argument \"{argument.name}\" is neither a number nor one of the layer's arrays")
    return f"static_cast<{kind}>({Term.of(value)})"
