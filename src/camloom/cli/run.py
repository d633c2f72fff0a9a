"""`camloom run`."""

import copy
import inspect
from collections.abc import Callable
from typing import Annotated, Any, get_args

import typer

from camloom.cli.options import option
from camloom.errors import ArgumentError
from camloom.files import CONFIG_SUFFIXES

_MODEL, _PREPROCESS, _SPEED, _OUTPUT = "Model", "Preprocessing (the head sets the defaults)", "Speed", "Output"
_CAMERAS, _OBJECTS = "Cameras", "Following objects"
_Command = Callable[..., None]


# Values are passed on as text: the settings convert and check them, the same way as for a YAML file.
def run(
    sources: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="SOURCE...",
            help="Videos, pictures, folders, globs, URLs or webcams; or one pipeline.yaml or deepstream-app config.",
            show_default=False,
        ),
    ] = None,
    model: Annotated[list[str] | None, option(_MODEL, "FILE", "ONNX, .loom, an nvinfer config or yolox-nano.")] = None,
    nvinfer: Annotated[str | None, option(_MODEL, "FILE", "An nvinfer config, for the model of --model.")] = None,
    head: Annotated[str | None, option(_MODEL, "NAME", "Inferred if left out; or FILE.py:FUNCTION.")] = None,
    task: Annotated[str | None, option(_MODEL, "NAME", "detect, segment, pose, obb or classify.")] = None,
    probe: Annotated[list[str] | None, option(_MODEL, "FILE.py:FUNCTION", "Gets each batch of results.")] = None,
    on_probe_error: Annotated[str | None, option(_MODEL, "WHAT", "skip its frames, or publish them.")] = None,
    remap: Annotated[list[str] | None, option(_MODEL, "OLD=NEW", "Rename a label; OLD= drops it.")] = None,
    labels: Annotated[str | None, option(_MODEL, "FILE", "Class names, one a line.")] = None,
    score: Annotated[str | None, option(_MODEL, "X", "The lowest score to report (0.25).")] = None,
    iou: Annotated[str | None, option(_MODEL, "X", "The overlap above which NMS suppresses (0.45).")] = None,
    max_detections: Annotated[str | None, option(_MODEL, "N", "The most objects in a frame (300).")] = None,
    filters: Annotated[
        list[str] | None, option(_MODEL, "CLASS.LIMIT=VALUE", "A limit for a class, or for all.")
    ] = None,
    class_count: Annotated[str | None, option(_MODEL, "N", "Drop the objects of classes from N on.")] = None,
    output: Annotated[str | None, option(_MODEL, "N", "Which of a classifier's outputs to read (0).")] = None,
    softmax: Annotated[
        bool | None, option(_MODEL, None, "For a classifier's scores.", "--softmax/--no-softmax")
    ] = None,
    blank: Annotated[str | None, option(_MODEL, "ID", "A reader's blank class: first, last or its id.")] = None,
    layers: Annotated[list[str] | None, option(_MODEL, "FILE.py", "A file or module that defines its layers.")] = None,
    trust: Annotated[bool | None, option(_MODEL, None, "Use the compiled code in an engine file.", "--trust")] = None,
    input_size: Annotated[str | None, option(_PREPROCESS, "H,W", "For a fully convolutional model.")] = None,
    color: Annotated[str | None, option(_PREPROCESS, "ORDER", "rgb or bgr.")] = None,
    fit: Annotated[str | None, option(_PREPROCESS, "HOW", "center, corner, stretch or crop.")] = None,
    interpolation: Annotated[str | None, option(_PREPROCESS, "HOW", "linear or nearest.")] = None,
    rounding: Annotated[str | None, option(_PREPROCESS, "HOW", "Of the fitted size: nearest or down.")] = None,
    pad: Annotated[str | None, option(_PREPROCESS, "X", "The padding's pixel value.")] = None,
    scale: Annotated[str | None, option(_PREPROCESS, "X", "input = (pixel * scale - mean) / std")] = None,
    mean: Annotated[str | None, option(_PREPROCESS, "X,Y,Z", "One value, or one for each channel.")] = None,
    std: Annotated[str | None, option(_PREPROCESS, "X,Y,Z", "One value, or one for each channel.")] = None,
    track: Annotated[bool | None, option(_OBJECTS, None, "Give objects a track_id.", "--track")] = None,
    track_score: Annotated[str | None, option(_OBJECTS, "X", "The lowest score that starts a track.")] = None,
    track_memory: Annotated[str | None, option(_OBJECTS, "TIME", "How long a hidden object keeps its id.")] = None,
    crop_models: Annotated[
        list[str] | None, option(_OBJECTS, "NAME=FILE", "A model for the objects' crops; also NAME.SETTING=VALUE.")
    ] = None,
    zones: Annotated[list[str] | None, option(_OBJECTS, "NAME=X,Y,...", "Count the objects in a polygon.")] = None,
    lines: Annotated[list[str] | None, option(_OBJECTS, "NAME=X,Y,...", "Count those that cross a line.")] = None,
    device: Annotated[str | None, option(_SPEED, "NAME", "auto, cpu, cuda or cuda:N.")] = None,
    backend: Annotated[str | None, option(_SPEED, "NAME", "auto, onnxruntime, torch or tensorrt.")] = None,
    precision: Annotated[str | None, option(_SPEED, "NAME", "auto, fp32 or fp16.")] = None,
    compile: Annotated[bool | None, option(_SPEED, None, "torch.compile on a GPU.", "--compile/--no-compile")] = None,
    batch: Annotated[str | None, option(_SPEED, "N", "The largest batch (64 on a GPU, 2 on the CPU).")] = None,
    batch_wait_ms: Annotated[str | None, option(_SPEED, "MS", "How long a frame waits for a full batch (5).")] = None,
    decode_threads: Annotated[str | None, option(_SPEED, "N", "Decode threads, each with a reader process.")] = None,
    ray: Annotated[str | None, option(_SPEED, "local|ADDRESS", "Spread the cameras over a Ray cluster.")] = None,
    workers: Annotated[str | None, option(_SPEED, "N", "How many of Ray's workers (one for each GPU).")] = None,
    max_fps: Annotated[str | None, option(_CAMERAS, "X", "Infer at most this many frames a second of each.")] = None,
    interval: Annotated[str | None, option(_CAMERAS, "N", "Skip this many frames after each inferred one.")] = None,
    loop: Annotated[bool | None, option(_CAMERAS, None, "Play videos at their own pace, for ever.", "--loop")] = None,
    transport: Annotated[str | None, option(_CAMERAS, "NAME", "For RTSP: auto, tcp or udp.")] = None,
    timeout: Annotated[str | None, option(_CAMERAS, "TIME", "To connect, and between packets (5s).")] = None,
    tls: Annotated[list[str] | None, option(_CAMERAS, "KEY=VALUE", "ca_file, fingerprint, or verify=false.")] = None,
    state: Annotated[
        str | None, option(_OUTPUT, "FOLDER", "For events that wait, and cameras that were added.")
    ] = None,
    serve: Annotated[str | None, option(_OUTPUT, "[HOST:]PORT", "The dashboard, metrics and camera API.")] = None,
    token: Annotated[str | None, option(_OUTPUT, "TEXT", "For --serve; prefer $CAMLOOM_TOKEN.")] = None,
    max_frames: Annotated[str | None, option(_OUTPUT, "N", "Stop each camera after this many frames.")] = None,
    duration: Annotated[str | None, option(_OUTPUT, "TIME", "Stop after 60s, 10m, 2h, ...")] = None,
    keep_open: Annotated[bool | None, option(_OUTPUT, None, "Go on when no camera is left.", "--keep-open")] = None,
    out: Annotated[str | None, option(_OUTPUT, "FILE", "Events as JSON Lines; - for standard output.")] = None,
    overwrite: Annotated[bool | None, option(_OUTPUT, None, "Replace existing output files.", "--overwrite")] = None,
    append: Annotated[bool | None, option(_OUTPUT, None, "Add to an existing events file.", "--append")] = None,
    rotate_bytes: Annotated[str | None, option(_OUTPUT, "SIZE", "Start a new events file at 100MB, ...")] = None,
    rotate_every: Annotated[str | None, option(_OUTPUT, "TIME", "Start a new events file every 1h, ...")] = None,
    rotate_keep: Annotated[str | None, option(_OUTPUT, "N", "Keep only this many of the old ones.")] = None,
    video: Annotated[str | None, option(_OUTPUT, "FILE", "An annotated mosaic; with {camera}, a file each.")] = None,
    font: Annotated[str | None, option(_OUTPUT, "FILE", "A font for the labels in pictures.")] = None,
    mqtt: Annotated[str | None, option(_OUTPUT, "URL", "Publish events to mqtt://HOST/TOPIC.")] = None,
    mqtt_send: Annotated[str | None, option(_OUTPUT, "WHICH", "all frames, or those with objects or events.")] = None,
    sink: Annotated[list[str] | None, option(_OUTPUT, "FILE.py:FUNCTION", "Gets results on its own thread.")] = None,
) -> None:
    """Run a model on videos, pictures and cameras."""
    settings = settings_of({key: value for key, value in locals().items() if key != "sources"})
    if not (sources or keep_open):
        raise typer.BadParameter("SOURCE is missing; give a video, a camera's URL or a pipeline.yaml")
    config = config_among(sources or [])
    if not config and model is None and nvinfer is None:
        raise ArgumentError("--model is missing; give an ONNX file, or yolox-nano")

    from camloom.cli.session import Session

    with Session() as session:
        from camloom import Pipeline

        pipeline = Pipeline.from_yaml(config, **settings) if config else Pipeline(cameras=sources, **settings)
        session.run(pipeline)


def with_flags_of_run(*names: str, panel: str | None = None) -> Callable[[_Command], _Command]:
    """Gives a command these flags, or else all that it lacks, as its `**settings`. Typer reads its signature."""

    def extend(command: _Command) -> _Command:
        own, runs = list(inspect.signature(command).parameters.values())[:-1], inspect.signature(run).parameters
        taken = {"sources", *(each.name for each in own)}
        flags = own + [_moved(runs[name], panel) for name in names or runs if name not in taken]
        command.__signature__ = inspect.Signature(flags)  # type: ignore[attr-defined]
        command.__annotations__ = {each.name: each.annotation for each in flags}
        return command

    return extend


def _moved(flag: inspect.Parameter, panel: str | None) -> inspect.Parameter:
    kind, declared = get_args(flag.annotation)
    declared = copy.copy(declared)
    declared.rich_help_panel = panel or declared.rich_help_panel
    return flag.replace(annotation=Annotated[kind, declared])


def settings_of(flags: dict[str, Any]) -> dict[str, Any]:
    """--model may come twice, for an nvinfer config and the model that it is to run."""
    settings = {key: value for key, value in flags.items() if value is not None}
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
