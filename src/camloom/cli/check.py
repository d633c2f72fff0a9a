"""`camloom check` and `camloom doctor`."""

import runpy
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

from camloom.cli import options
from camloom.cli.options import option, with_settings
from camloom.errors import ArgumentError, DeviceError, one_line, quoted, suggest
from camloom.settings import CHECK, keys_for

_LAYER, _MODEL = "For a layer", "For a model"
_MOST_RANDOM_ELEMENTS = 1 << 26


@with_settings(*keys_for(CHECK), panel=_MODEL)
def check(
    subject: Annotated[str, typer.Argument(metavar="FILE.py:LAYER | MODEL", show_default=False)],
    input: Annotated[list[str] | None, option(None, "SHAPE|FILE.npy", "An example, once for each input.")] = None,
    set: Annotated[list[str] | None, option(_LAYER, "NAME=VALUE", "An attribute, or a weight's shape or .npy.")] = None,
    batch: options.Batch = None,
    device: options.Device = None,
    tolerance: Annotated[float | None, option(None, "X", "The largest relative error.")] = None,
    layers: options.Layers = None,
    video: Annotated[str | None, option(_MODEL, "FILE", "A video, picture or folder, in place of random data.")] = None,
    frames: Annotated[int | None, option(_MODEL, "N", "How many frames to take (16).")] = None,
    **settings: Any,
) -> None:
    """Check a layer against its reference, or a model against float32 ONNX Runtime.

    The status is 0 if everything ran and is right, 1 for a fault, and 3 if a version could not be run here.
    """
    settings |= {"device": device, "tolerance": tolerance, "video": video, "frames": frames}
    flags = options.given(**settings, batch=options.batch_profile(batch))
    import camloom
    from camloom.cli.terminal import working

    with _status_3_without_a_device(), working(layers):
        examples = [_array("--input", text, seed) for seed, text in enumerate(input or ())]
        if subject.endswith(".py") or (":" in subject and subject.rpartition(":")[2].isidentifier()):
            report = _check_layer(subject, examples, set or [], flags)
        elif subject.endswith((".cu", ".cuh", ".so")):
            raise ArgumentError(
                f'"{subject}" has nothing to be compared with; write its NumPy reference under '
                '@camloom.layer(cuda="KERNEL.cu"), and check that as FILE.py:LAYER'
            )
        elif set:
            raise ArgumentError("--set is for a layer, which is named as FILE.py:LAYER")
        else:
            report = camloom.check(subject, *examples, **flags)
    print(report)
    raise typer.Exit(report.status)


@contextmanager
def _status_3_without_a_device() -> Iterator[None]:
    """A device or back end that this machine lacks is no fault of what is checked."""
    try:
        yield
    except DeviceError as error:
        print("camloom: error:", error, file=sys.stderr)
        raise typer.Exit(3) from None


def _check_layer(subject: str, examples: list[Any], pairs: list[str], flags: dict[str, Any]) -> Any:
    from camloom.diagnose.layer import OPTIONS, check_layer
    from camloom.importing import import_source
    from camloom.layers import Layer

    source, name = (subject, "") if subject.endswith(".py") else subject.rsplit(":", 1)
    found = {key: value for key, value in vars(import_source(source, "the layers")).items() if isinstance(value, Layer)}
    by_name = {layer.name: layer for layer in found.values()} | found
    layer = by_name.get(name) if name or len(found) != 1 else next(iter(found.values()))
    if layer is None:
        advice = suggest(name, found) if found else "define one with @camloom.layer"
        raise ArgumentError(
            f'"{source}" has no layer {quoted(name)}; {advice}' if name else f"name a layer after the colon: {advice}"
        )
    for flag in sorted(flags.keys() - {*OPTIONS}):
        raise ArgumentError(
            f"--{flag.replace('_', '-')} is for a model; a layer is checked on every back end that it has"
        )
    if len(examples) != len(layer.parameters.inputs):
        names = ", ".join(layer.parameters.inputs)
        raise ArgumentError(f"{layer} needs one --input for each of {names}: a shape such as 2,8,5,5, or a .npy file")
    weights, attributes = {}, {}
    for seed, pair in enumerate(pairs, len(examples)):
        key, equals, text = (part.strip() for part in pair.partition("="))
        if not equals:
            raise ArgumentError(f"--set is {quoted(pair)}; use NAME=VALUE")
        if key in layer.parameters.weights:
            weights[key] = _array(f"--set {key}", text, seed)
        else:
            attributes[key] = layer.parameters.from_text(key, text)
    for name in (name for name in layer.parameters.weights if name not in weights):
        raise ArgumentError(f'{layer} needs the weight "{name}"; give --set {name}=SHAPE, or --set {name}=FILE.npy')
    return check_layer(layer, examples, weights | attributes, **flags)


def _array(flag: str, text: str, seed: int) -> Any:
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


def doctor() -> None:
    """Show what is installed, what is missing, and the command that adds it. A broken base gives status 1."""
    # By its path, because importing the diagnose package loads NumPy, which may be what is broken.
    runpy.run_path(str(Path(__file__).parents[1] / "diagnose" / "doctor.py"), run_name="__main__")
