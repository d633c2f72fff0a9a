"""Writing a layer as a TensorRT plugin project. The `.in` files are its templates."""

import json
import shlex
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from string import Template
from typing import Any

import numpy as np
import onnx

from camloom.errors import LayerError, OutputError, one_line
from camloom.files import saving
from camloom.layers.definition import Layer
from camloom.layers.kernel import Launcher
from camloom.layers.nodes import make_node
from camloom.layers.plugin.translation import TENSOR_TYPES, Branch, Translation, translate

_OPSET, _IR_VERSION = 17, 8


class _ProjectFile(Template):
    delimiter = "@"  # CMake and the shell have a use for $


def write_plugin(
    layer: Layer, folder: Path, examples: Sequence[Any], keywords: Mapping[str, Any], like: str, overwrite: bool = False
) -> list[str]:
    """Gives the files' names. Examples, weights and attributes may all be left out. `like` names the layer's file."""
    if not isinstance(layer.cuda, Launcher):
        has = "its cuda version is a Python function" if layer.cuda else "it has no cuda version"
        other = ", or export it as its expression, which TensorRT runs with no plugin" * bool(layer.expression)
        raise LayerError(f"{layer} cannot become a plugin, since {has}; give it CUDA source with cuda={other}")
    parameters = layer.parameters
    arrays = dict(zip(parameters.inputs, examples, strict=False)) | {
        x: keywords[x] for x in parameters.weights if x in keywords
    }
    attributes = parameters.settle({x: value for x, value in keywords.items() if x not in arrays}, partly=True)
    translation = translate(layer, {name: array.shape for name, array in arrays.items()}, attributes)
    values = _code(layer, translation, attributes) | _description(layer, translation, arrays, attributes, like)
    values["options"] = "".join(f"\n  {json.dumps(option)}" for option in layer.cuda.options)
    files = {
        name: _ProjectFile((Path(__file__).parent / f"{name}.in").read_text()).substitute(values).encode()
        for name in ("plugin.cu", "support.h", "CMakeLists.txt", "README.md")
    }
    files["kernel.cuh"] = f"{str(layer.cuda.source).strip()}\n".encode()
    files["node.onnx"] = _model(layer, translation, arrays, attributes).SerializeToString()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        changed = [
            name for name, data in files.items() if (folder / name).exists() and (folder / name).read_bytes() != data
        ]
    except OSError as error:
        raise OutputError(f'the folder "{folder}" cannot be written: {one_line(error)}') from None
    if changed and not overwrite:
        raise OutputError(f'"{folder}" has another {", ".join(changed)}; pass --overwrite, or name another folder')
    for name, data in files.items():
        with saving(folder / name, "the plugin") as partial:
            partial.write_bytes(data)
    return list(files)


def _code(layer: Layer, translation: Translation, attributes: Mapping[str, Any]) -> dict[str, str]:
    members, fields = [], []
    for name, kind in translation.fields.items():
        members.append(f"  {kind} {name}_;")
        default = _literal(attributes[name]) if name in attributes else "kRequired"
        fields.append(f'    visit("{name}", {name}_, {default});')
    checks = []
    for name, value in translation.fixed.items():
        if value is not None:
            wanted = (
                json.dumps(value, ensure_ascii=False) if isinstance(value, str) else _literals(np.ravel(value).tolist())
            )
            checks.append(f'    if (!agrees(*fields, "{name}", {wanted})) return nullptr;\n')
    types = ", ".join(f"DataType::{TENSOR_TYPES[dtype]}" for dtype in translation.branches[0].dtypes)
    fixed_fields = [
        f'    mFields.emplace_back("{name}", nullptr, PluginFieldType::{_field_type(value)}, 0);\n'
        for name, value in translation.fixed.items()
        if value is not None
    ]
    return {
        "name": layer.name,
        "inputs": str(len(layer.parameters.tensors)),
        "outputs": str(len(layer.outputs)),
        "tensors": f"{', '.join(layer.parameters.tensors)}; then {', '.join(layer.outputs)}",
        "types": types,
        "members": "".join(f"{line}\n" for line in members),
        "fields": "".join(f"{line}\n" for line in fields),
        "checks": "".join(checks),
        "fixed_fields": "".join(fixed_fields),
        "shapes": _branches(translation.branches, "inputs[{}]", lambda branch: [*branch.shape_lines, "return 0;"]),
        "launch": _branches(
            translation.branches, "in[{}].dims", lambda branch: [*branch.launch_lines, "return launched();"]
        ),
    }


def _literal(value: Any) -> str:
    return repr(float(value)).replace("inf", "INFINITY").replace("nan", "NAN")


def _literals(values: Sequence[Any]) -> str:
    return f"std::vector<double>{{{', '.join(map(_literal, values))}}}"


def _field_type(value: Any) -> str:
    return "kCHAR" if isinstance(value, str) else "kFLOAT32" if np.asarray(value).dtype.kind == "f" else "kINT64"


def _branches(branches: Sequence[Branch], dims: str, lines_of: Callable[[Branch], list[str]]) -> str:
    """Branches with the same code share one condition."""
    conditions: dict[tuple[str, ...], list[str]] = {}
    for branch in branches:
        tests = [
            f"fits({dims.format(index)}, {{{', '.join(str(size or -1) for size in sizes)}}})"
            for index, sizes in branch.shapes.items()
        ]
        conditions.setdefault(tuple(lines_of(branch)), []).append(" && ".join(tests))
    lines = []
    for body, options in conditions.items():
        if "" in options:
            return "\n".join(f"    {line}" for line in body)
        either = " ||\n        ".join(f"({each})" if len(options) > 1 and "&&" in each else each for each in options)
        lines += [f"if ({either}) {{", *(f"  {line}" for line in body), "}"]
    return "\n".join(f"    {line}" for line in [*lines, 'return fail("it was not written for inputs of this shape");'])


def _description(
    layer: Layer, translation: Translation, arrays: Mapping[str, Any], attributes: Mapping[str, Any], like: str
) -> dict[str, str]:
    parameters, rows = layer.parameters, []
    roles = ["Input"] * len(parameters.inputs) + ["Input, a constant"] * len(parameters.weights)
    roles += ["Output"] * len(layer.outputs)
    for name, role, dtype in zip(
        [*parameters.tensors, *layer.outputs], roles, translation.branches[0].dtypes, strict=True
    ):
        rows.append(f"| `{name}` | {role} | {dtype} |")
    for name in parameters.attributes:
        if name in translation.fixed:
            rows.append(f"| `{name}` | Attribute | Fixed in the code at `{attributes[name]}` |")
        else:
            value = (
                f"`{attributes[name]}` unless the node gives it"
                if name in attributes
                else "Required; add it to the node"
            )
            rows.append(f"| `{name}` | Attribute | {value} |")
    source, colon, name = like.rpartition(":") if not like.endswith(".py") else (like, "", "")
    like = f"{Path(source).resolve()}{colon}{name}" if source.endswith(".py") else like

    def shape(name: str) -> str:
        return ",".join(map(str, arrays[name].shape)) if name in arrays else "SHAPE"

    def text(value: Any) -> str:
        return ",".join(map(str, value)) if isinstance(value, tuple | list) else str(value)

    flags = [f"--input {shape(name)}" for name in parameters.inputs]
    flags += [f"--set {name}={shape(name)}" for name in parameters.weights]
    settings = {name: attributes.get(name, "VALUE") for name in parameters.attributes}
    flags += [f"--set {shlex.quote(f'{name}={text(value)}')}" for name, value in settings.items() if value is not None]
    return {"rows": "\n".join(rows), "like": shlex.quote(like), "flags": " ".join(flags)}


def _model(
    layer: Layer, translation: Translation, arrays: Mapping[str, Any], attributes: Mapping[str, Any]
) -> onnx.ModelProto:
    """A model of the one node. Weights that were given are constants in it."""
    parameters, branches = layer.parameters, translation.branches
    names = [*parameters.tensors, *layer.outputs]
    dtypes = dict(zip(names, branches[0].dtypes, strict=True))

    def described(name: str) -> onnx.ValueInfoProto:
        shape = ["batch", *arrays[name].shape[1:]] if name in arrays else None
        return onnx.helper.make_tensor_value_info(
            name, onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtypes[name])), shape
        )

    constants = {name: arrays[name].astype(dtypes[name]) for name in parameters.weights if name in arrays}
    node = make_node(
        layer.name,
        parameters.tensors,
        list(layer.outputs),
        {**attributes, "plugin_version": "1", "plugin_namespace": ""},
    )
    graph = onnx.helper.make_graph(
        [node],
        layer.name,
        [described(name) for name in parameters.tensors if name not in constants],
        list(map(described, layer.outputs)),
        [onnx.numpy_helper.from_array(array, name) for name, array in constants.items()],
    )
    return onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", _OPSET)], ir_version=_IR_VERSION)
