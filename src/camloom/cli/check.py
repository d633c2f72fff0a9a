"""`camloom check` and `camloom doctor`."""

import re
import runpy
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

from camloom.cli import options
from camloom.cli.layers import check_inputs, find_layer, read_array, read_keywords
from camloom.cli.options import option, with_settings
from camloom.errors import ArgumentError, DeviceError
from camloom.settings import CHECK, keys_for

_LAYER, _PLUGIN, _MODEL = "For a layer or a plugin", "For a plugin", "For a model"


@with_settings(*keys_for(CHECK), panel=_MODEL)
def check(
    subject: Annotated[str, typer.Argument(metavar="FILE.py:LAYER | LIB.so | MODEL", show_default=False)],
    input: Annotated[list[str] | None, option(None, "SHAPE|FILE.npy", "An example, once for each input.")] = None,
    set: Annotated[list[str] | None, option(_LAYER, "NAME=VALUE", "An attribute, or a weight's shape or .npy.")] = None,
    like: Annotated[str | None, option(_PLUGIN, "FILE.py:LAYER", "The layer that says what it should do.")] = None,
    include: Annotated[list[str] | None, option(_PLUGIN, "DIR", "The headers that it was compiled with.")] = None,
    creator: Annotated[str | None, option(_PLUGIN, "NAME[:VERSION]", "Which of the library's plugins.")] = None,
    batch: options.Batch = None,
    device: options.Device = None,
    tolerance: Annotated[float | None, option(None, "X", "The largest relative error.")] = None,
    layers: options.Layers = None,
    video: Annotated[str | None, option(_MODEL, "FILE", "A video, picture or folder, in place of random data.")] = None,
    frames: Annotated[int | None, option(_MODEL, "N", "How many frames to take (16).")] = None,
    **settings: Any,
) -> None:
    """Check a layer or a compiled TensorRT plugin against its reference, or a model against float32 ONNX Runtime.

    The status is 0 if everything ran and is right, 1 for a fault, and 3 if a version could not be run here.
    """
    settings |= {"device": device, "tolerance": tolerance, "video": video, "frames": frames}
    flags = options.given(**settings, batch=options.batch_profile(batch))
    import camloom
    from camloom.cli.terminal import working

    with _status_3_without_a_device(), working(layers):
        examples = [read_array("--input", text, seed) for seed, text in enumerate(input or ())]
        if subject.endswith((".cu", ".cuh", ".cpp")):
            raise ArgumentError(
                f'"{subject}" is source code; write its NumPy reference under @camloom.layer(cuda="KERNEL.cu") and '
                "check that as FILE.py:LAYER, or compile a plugin and check LIB.so --like FILE.py:LAYER"
            )
        if like:
            from camloom.diagnose.plugin import check_plugin

            layer, keywords = _call(like, examples, set or [], flags)
            report = check_plugin(subject, layer, examples, keywords, include or (), creator, **flags)
        elif re.search(r"\.so(\.\d+)*$", subject):
            raise ArgumentError(
                f'"{subject}" has nothing to be compared with; write its NumPy reference under @camloom.layer, '
                "and name that with --like FILE.py:LAYER"
            )
        elif include or creator:
            raise ArgumentError("--include and --creator are for a plugin, as in: check LIB.so --like FILE.py:LAYER")
        elif subject.endswith(".py") or (":" in subject and subject.rpartition(":")[2].isidentifier()):
            from camloom.diagnose.layer import check_layer

            layer, keywords = _call(subject, examples, set or [], flags)
            report = check_layer(layer, examples, keywords, **flags)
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


def _call(subject: str, examples: list[Any], pairs: list[str], flags: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """The layer, with its weights and attributes."""
    from camloom.diagnose.layer import OPTIONS

    layer = find_layer(subject)
    for flag in sorted(flags.keys() - {*OPTIONS}):
        raise ArgumentError(
            f"--{flag.replace('_', '-')} is for a model; a layer is checked on every back end that it has"
        )
    check_inputs(layer, examples)
    keywords = read_keywords(layer, pairs)
    for name in (name for name in layer.parameters.weights if name not in keywords):
        raise ArgumentError(f'{layer} needs the weight "{name}"; give --set {name}=SHAPE, or --set {name}=FILE.npy')
    return layer, keywords


def doctor() -> None:
    """Show what is installed, what is missing, and the command that adds it. A broken base gives status 1."""
    # By its path, because importing the diagnose package loads NumPy, which may be what is broken.
    runpy.run_path(str(Path(__file__).parents[1] / "diagnose" / "doctor.py"), run_name="__main__")
