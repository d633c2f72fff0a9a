"""`camloom inspect`, `dynamic` and `build`."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from camloom.cli import options
from camloom.cli.options import flag, option
from camloom.devices import choose_device
from camloom.errors import ArgumentError
from camloom.files import saving
from camloom.settings import Settings

if TYPE_CHECKING:
    from camloom.graph.loading import Loaded

Model = Annotated[str, typer.Argument(metavar="MODEL", help="An ONNX file.", show_default=False)]


def inspect(
    model: Annotated[str, typer.Argument(metavar="FILE", help="An ONNX or .loom file.", show_default=False)],
    layers: options.Layers = None,
) -> None:
    """Show what a model or an engine file takes, gives and needs."""
    from camloom.cli.terminal import working
    from camloom.diagnose.summary import summary

    with working(layers):
        for label, text in summary(model):
            print(f"{label:10}{''.join(x if x.isprintable() else '?' for x in text)}")


def dynamic(
    model: Model,
    out: Annotated[str | None, option(None, "FILE", "The new model (NAME_dynamic.onnx).", "--out", "-o")] = None,
    input_size: options.InputSize = None,
    layers: options.Layers = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Free a model from the batch size that it was exported with."""
    path = options.target(out, model, "_dynamic.onnx", overwrite)
    from camloom.cli.terminal import working
    from camloom.config.settings import convert
    from camloom.graph import inputs_of, make_dynamic, outputs_of
    from camloom.graph.loading import save_model

    with working(layers):
        result = make_dynamic(model, input_size=convert("input_size", input_size))
        options.target(out, model, "_dynamic.onnx", overwrite)  # another run may have taken the name meanwhile
        save_model(result, path)
        print(f"wrote {path}: {', '.join(map(str, inputs_of(result)))} -> {', '.join(map(str, outputs_of(result)))}")


def build(
    model: Model,
    out: Annotated[str | None, option(None, "FILE", "The engine file (NAME.loom).", "--out", "-o")] = None,
    batch: options.Batch = None,
    backend: Annotated[str | None, flag("backend")] = None,
    device: options.Device = None,
    precision: Annotated[str | None, flag("precision")] = None,
    input_size: options.InputSize = None,
    layers: options.Layers = None,
    plugin: Annotated[list[str] | None, option(None, "FILE.so", "A TensorRT plugin library.")] = None,
    plan: Annotated[bool, option(None, None, "Write a plain TensorRT plan instead (NAME.plan).", "--plan")] = False,
    compile: Annotated[bool | None, flag("compile")] = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Build an engine for a range of batch sizes, and save it."""
    path = options.target(out, model, ".plan" if plan else ".loom", overwrite)
    from camloom import Engine
    from camloom.cli.terminal import working
    from camloom.config.settings import convert
    from camloom.engine import Capability
    from camloom.engine.choice import BACKENDS, names_with
    from camloom.graph.exports.second_inputs import with_second_inputs
    from camloom.graph.exports.unbatched import with_batch_axes
    from camloom.graph.loading import Loaded
    from camloom.pipeline.model.autodetect import working_size

    planners = names_with(Capability.PLANS)
    chosen = options.given(
        batch=options.batch_profile(batch),
        backend=backend or (planners[0] if plan else None),
        device=device,
        precision=precision,
        input_size=convert("input_size", input_size),
        plugins=plugin,
        compile=compile,
    )
    with working(layers):
        if plan and chosen["backend"] not in planners:
            raise ArgumentError(
                f"--plan is {BACKENDS[planners[0]].title}'s, but --backend is {backend}; leave that out"
            )
        loaded = Loaded.of(model)
        loaded = replace(loaded, model=with_batch_axes(with_second_inputs(loaded.model)))
        if not input_size and (size := working_size(loaded.model, Settings(), if_free=False)):
            chosen["input_size"] = size
        if plan and choose_device(device or "auto").gpu is None:
            _write_unchecked_plan(loaded, path, chosen, overwrite)
            return
        with Engine.build(loaded, **chosen) as engine:
            # The name was free before the build, but another run may have taken it since.
            with saving(path, "the plan" if plan else "the engine", overwrite) as partial:
                (engine.export_plan if plan else engine.save)(partial)
            print(f"wrote {path}: {engine} ({engine.reason})")


def _write_unchecked_plan(loaded: "Loaded", path: Path, chosen: dict[str, Any], overwrite: bool) -> None:
    """TensorRT-RTX builds without a GPU."""
    from camloom.engine import BatchProfile, plugins
    from camloom.engine.choice import BACKENDS, Choices
    from camloom.engine.opening import plan_for, prepared, require_layers

    choices = Choices(
        BatchProfile.of(chosen.get("batch", (1, 8, 32))), chosen["backend"], precision=chosen.get("precision", "auto")
    )
    code = plugins.read(chosen.get("plugins", ()), choices.backend)
    require_layers(loaded.model, choices)
    graph = prepared(loaded.model, loaded.subject, choices, chosen.get("input_size"), inline=True)
    with saving(path, "the plan", overwrite) as partial:
        partial.write_bytes(BACKENDS[choices.backend].build_plan(plan_for(graph, choices, None, code)))
    print(f"wrote {path}: batch {choices.batch}; unchecked, since there is no GPU to run it on")
