"""`camloom run` and `camloom demo`."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

from camloom.cli.options import given, with_settings
from camloom.errors import ArgumentError
from camloom.files import CONFIG_SUFFIXES


@with_settings()
def run(
    sources: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="SOURCE...",
            help="Videos, pictures, folders, globs, URLs or webcams; or one pipeline.yaml or deepstream-app config.",
            show_default=False,
        ),
    ] = None,
    **flags: Any,
) -> None:
    """Run a model on videos, pictures and cameras."""
    settings = settings_of(flags)
    if not (sources or settings.get("keep_open")):
        raise typer.BadParameter("SOURCE is missing; give a video, a camera's URL or a pipeline.yaml")
    config = config_among(sources or [])
    if not config and not settings.keys() & {"model", "nvinfer"}:
        raise ArgumentError("--model is missing; give an ONNX file, or yolox-nano")

    from camloom.cli.terminal import Terminal

    with Terminal() as terminal:
        with _for_good():
            from camloom import Pipeline

        pipeline = Pipeline.from_yaml(config, **settings) if config else Pipeline(cameras=sources, **settings)
        terminal.run(pipeline)


@contextmanager
def _for_good() -> Iterator[None]:
    """The collector would walk the libraries' objects as they come and at the exit, for a fifth of a short run.

    The user's code must not be loaded here: its files are flushed when they are collected.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def settings_of(flags: dict[str, Any]) -> dict[str, Any]:
    """--model may come twice, for an nvinfer config and the model that it is to run."""
    settings = given(**flags)
    models = sorted(settings.pop("model", ()), key=lambda name: name.lower().endswith(CONFIG_SUFFIXES))
    if len(models) == 2 and models[1].lower().endswith(CONFIG_SUFFIXES) and "nvinfer" not in settings:
        settings["nvinfer"] = models.pop()
    if len(models) > 1:
        raise ArgumentError(f"--model is given {len(models)} times; give one, and further ones as --crop-models")
    return settings | ({"model": models[0]} if models else {})


def config_among(sources: list[str]) -> str | None:
    configs = [source for source in sources if source.lower().endswith(CONFIG_SUFFIXES) and "://" not in source]
    if configs and len(sources) > 1:
        raise ArgumentError(
            f'"{configs[0]}" is given beside other sources; list them under its cameras key, '
            "or give an nvinfer config as --model or --nvinfer"
        )
    return configs[0] if configs else None


def demo(
    folder: Annotated[Path, typer.Option(metavar="DIR", help="Where the results go.")] = Path("camloom-demo"),
) -> None:
    """Render four street cameras and detect what passes them. Needs no download and no GPU."""
    from camloom.cli.terminal import Terminal

    with Terminal() as terminal:
        from camloom.demo.run import EVENTS, MOSAIC, prepare

        terminal.run(prepare(folder))
    print(f"events: {folder / EVENTS}\nvideo:  {folder / MOSAIC}")
