"""`camloom plugin`, and reading a layer and its arguments from the command line."""

from pathlib import Path
from typing import Annotated, Any

import typer

from camloom.cli import options
from camloom.cli.options import option
from camloom.errors import ArgumentError, one_line, quoted, suggest

_MOST_RANDOM_ELEMENTS = 1 << 26


def plugin(
    subject: Annotated[str, typer.Argument(metavar="FILE.py:LAYER", show_default=False)],
    out: Annotated[Path, option(None, "DIR", "The folder to write.")],
    input: Annotated[list[str] | None, option(None, "SHAPE|FILE.npy", "An example, once for each input.")] = None,
    set: Annotated[list[str] | None, option(None, "NAME=VALUE", "An attribute, or a weight's shape or .npy.")] = None,
    overwrite: Annotated[bool, option(None, None, "Replace files that differ.", "--overwrite")] = False,
) -> None:
    """Write a TensorRT plugin (IPluginV3) from a layer that has CUDA source: C++, CMake, a README and its ONNX node."""
    from camloom.cli.terminal import working
    from camloom.layers.plugin import write_plugin

    with working(None):
        layer = find_layer(subject)
        examples = [read_array("--input", text, seed) for seed, text in enumerate(input or ())]
        if examples:
            check_inputs(layer, examples)
        names = write_plugin(layer, out, examples, read_keywords(layer, set or []), subject, overwrite)
    print(f"wrote {out}: {', '.join(names)}; its README says how to build and check it")


def find_layer(subject: str) -> Any:
    from camloom.importing import import_source
    from camloom.layers import Layer

    source, name = (subject, "") if subject.endswith(".py") or ":" not in subject else subject.rsplit(":", 1)
    found = {key: value for key, value in vars(import_source(source, "the layers")).items() if isinstance(value, Layer)}
    by_name = {layer.name: layer for layer in found.values()} | found
    layer = by_name.get(name) if name or len(found) != 1 else next(iter(found.values()))
    if layer is None:
        advice = suggest(name, found) if found else "define one with @camloom.layer"
        raise ArgumentError(
            f'"{source}" has no layer {quoted(name)}; {advice}' if name else f"name a layer after the colon: {advice}"
        )
    return layer


def check_inputs(layer: Any, examples: list[Any]) -> None:
    if len(examples) != len(layer.parameters.inputs):
        names = ", ".join(layer.parameters.inputs)
        raise ArgumentError(f"{layer} needs one --input for each of {names}: a shape such as 2,8,5,5, or a .npy file")


def read_keywords(layer: Any, pairs: list[str]) -> dict[str, Any]:
    """The weights and attributes of --set. A name that the layer lacks keeps its text."""
    keywords = {}
    for seed, pair in enumerate(pairs, len(layer.parameters.inputs)):
        key, equals, text = (part.strip() for part in pair.partition("="))
        if not equals:
            raise ArgumentError(f"--set is {quoted(pair)}; use NAME=VALUE")
        is_weight = key in layer.parameters.weights
        keywords[key] = read_array(f"--set {key}", text, seed) if is_weight else layer.parameters.from_text(key, text)
    return keywords


def read_array(flag: str, text: str, seed: int) -> Any:
    """A .npy file, or normally distributed numbers of a shape."""
    import math

    import numpy as np

    if text.lower().endswith(".npy"):
        try:
            return np.array(np.load(text, mmap_mode="r", allow_pickle=False))
        except (EOFError, OSError, ValueError) as error:
            raise ArgumentError(f'{flag} "{text}" cannot be read: {one_line(error, 120)}') from None
    shape = options.integers(flag, text, "a shape such as 2,8,5,5, or a .npy file")
    if min(shape) < 1 or len(shape) > 8 or math.prod(shape) > _MOST_RANDOM_ELEMENTS:
        raise ArgumentError(
            f"{flag} is {quoted(text)}; use 1 to 8 sizes above 0, of up to {_MOST_RANDOM_ELEMENTS:,} elements"
        )
    return np.random.default_rng(seed).standard_normal(shape, np.float32)
