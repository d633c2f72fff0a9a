"""Every setting, declared once. Keywords, YAML keys, flags and docs/configuration.md's tables all come from here.

To add one, add a field to `Settings` and run scripts/write_settings_table.py. One that a camera may have for itself
also needs a field of its name in `video.source.Source`, which carries it to the code that uses it.

The command reads this package for its flags, so it imports nothing but the standard library.
"""

# ruff: noqa: RUF009 - `setting` gives a dataclass field, not a default

import re
from dataclasses import dataclass, field, fields
from enum import Enum
from typing import Any, Literal, NamedTuple

from camloom.settings import kinds
from camloom.settings.kinds import FRACTION, NO_LIMIT, SWITCH, Kind, choice, name, number, seconds, several, text, whole


class Scope(Enum):
    """Where else a setting applies, besides in a pipeline. Without its scope, it is refused there."""

    CAMERA = "a camera may have its own"
    API = "a camera that is added over HTTP may have its own"
    CROP = "a crop model has its own, and does not take the pipeline's"
    INHERITED = "a crop model takes the pipeline's, unless it has its own"
    ELEMENT = "the GStreamer element takes it"
    PROPERTY = "it is a property of that element too"
    PROBE = "the DeepStream probe takes it"
    CHECK = "the check of a model takes it"
    DRIVER = "on Ray, it stays with the driver"
    DEPLOYMENT = "soak and bench ignore it in a config file, so as to leave a deployment's outputs alone"


CAMERA, API, CROP, INHERITED, ELEMENT, PROPERTY, PROBE, CHECK, DRIVER, DEPLOYMENT = Scope
MODEL, PREPROCESSING, OBJECTS = "Model", "Preprocessing", "Following objects"
SPEED, CAMERAS, OUTPUT = "Speed", "Cameras", "Output"


class Setting(NamedTuple):
    group: str
    kind: Kind
    default: Any
    meaning: str  # in Markdown
    scopes: tuple[Scope, ...]
    unset: str  # what a default of None stands for

    @property
    def summary(self) -> str:
        """The first sentence, as plain text."""
        return re.sub(r"\[([^]]*)\]\([^)]*\)", r"\1", self.meaning).replace("`", "").partition(". ")[0]


def setting(group: str, kind: Kind, meaning: str, *scopes: Scope, default: Any = None, unset: str = "none") -> Any:
    return field(default=default, metadata={"setting": Setting(group, kind, default, meaning, scopes, unset)})


_HEADS = "the head's"
_ABOVE_0 = number(1 / NO_LIMIT, allowed="a number above 0, or a fraction such as 1/255")


# The formatter would give each argument a line of its own.
# fmt: off
@dataclass(frozen=True, kw_only=True, repr=False)
class Settings:
    nvinfer: str | None = setting(
        MODEL, kinds.INPUT_FILE, "An [nvinfer config](deepstream.md) for a `model` other than its own", CROP, ELEMENT)
    head: Any = setting(
        MODEL, kinds.HEAD, "[What the outputs mean](heads.md), or [your own function](probes.md#a-custom-head)",
        CROP, ELEMENT, PROPERTY, CHECK, unset="inferred")
    task: str | None = setting(
        MODEL, choice("detect", "segment", "pose", "obb", "classify"), "What the model does",
        CROP, ELEMENT, PROBE, unset="inferred")
    probe: list[Any] | None = setting(
        MODEL, kinds.FUNCTIONS, "[Functions](probes.md) that get each batch of results", ELEMENT)
    on_probe_error: Literal["skip", "publish"] = setting(
        MODEL, choice("skip", "publish"), "What becomes of [the frames on which a probe raised](probes.md)",
        default="skip")
    remap: dict[str, str | None] | None = setting(
        MODEL, kinds.REMAP, "[New names for labels](probes.md#remapping-labels), or none to drop them",
        CROP, ELEMENT, PROBE)
    labels: str | list[str] | None = setting(
        MODEL, kinds.LABELS, "The [names of the classes](heads.md#labels)",
        CROP, ELEMENT, PROPERTY, PROBE, unset="the model's")
    score: float = setting(
        MODEL, FRACTION, "The lowest score that is reported", CAMERA, API, CROP, ELEMENT, PROPERTY, PROBE, CHECK,
        default=0.25)
    classes: tuple[str, ...] = setting(
        MODEL, kinds.classes(1 << 16), "[The classes](site.md#each-camera-its-own-job) that are reported",
        CAMERA, API, default=(), unset="all")
    region: Any = setting(
        MODEL, kinds.OUTLINE, "Report only the objects that stand in [this polygon](site.md#each-camera-its-own-job)",
        CAMERA, API, unset="the whole frame")
    models: Any = setting(MODEL, kinds.MODELS, "[Further whole-frame models](site.md#several-models)", default=())
    iou: float = setting(
        MODEL, FRACTION, "The IoU above which a box suppresses another of its class",
        CROP, ELEMENT, PROPERTY, PROBE, CHECK, default=0.45)
    max_detections: int = setting(
        MODEL, whole(1, 10_000), "The most objects in a frame", CROP, ELEMENT, PROBE, default=300)
    filters: Any = setting(MODEL, kinds.FILTERS, "[Limits](#filters) for a class, or for all", CROP, ELEMENT, PROBE)
    class_count: int | None = setting(
        MODEL, whole(1, 1 << 24), "Objects with this class id or a higher one are dropped. That gives one warning",
        CROP, ELEMENT, PROBE)
    output: int | None = setting(
        MODEL, whole(0), "Which output of a [classifier or embedding model](heads.md) is read",
        CROP, ELEMENT, unset="0")
    softmax: bool | None = setting(
        MODEL, SWITCH, "Whether a classifier's output gets a softmax", CROP, ELEMENT, unset="by its values")
    blank: int | None = setting(
        MODEL, kinds.BLANK, "An [OCR model's](heads.md#classes-embeddings-and-text) blank class",
        CROP, ELEMENT, unset=_HEADS)
    layers: list[str] | None = setting(
        MODEL, kinds.MODULES, "The files or modules that define the model's [custom layers](layers.md)", ELEMENT)
    plugins: list[str] | None = setting(
        MODEL, kinds.LIBRARIES,
        "The model's [TensorRT plugin libraries](tensorrt.md#your-own-plans-and-plugin-libraries)", CROP, ELEMENT)
    trust: bool = setting(
        MODEL, SWITCH, "Use the compiled code in an engine file", INHERITED, ELEMENT, CHECK, default=False)

    input_size: tuple[int, int] | None = setting(
        PREPROCESSING, several(2, whole(1, 8192), "H,W", "a size up to 8192, or [height, width]"),
        "A new size for a fully convolutional model. "
        "One whose size is free defaults to its `imgsz` metadata, or the head's usual size; 640 for YOLO",
        CROP, ELEMENT, PROBE, CHECK, unset="the model's")
    color: Literal["rgb", "bgr"] | None = setting(
        PREPROCESSING, choice("rgb", "bgr"), "The order of the channels", CROP, ELEMENT, CHECK, unset=_HEADS)
    fit: Literal["center", "corner", "stretch", "crop"] | None = setting(
        PREPROCESSING, choice("center", "corner", "stretch", "crop"),
        "How a frame fills the input. "
        "`center` and `corner` keep the aspect and pad; `crop` keeps it and cuts out the centre",
        CROP, ELEMENT, PROBE, CHECK, unset=_HEADS)
    interpolation: Literal["linear", "nearest"] | None = setting(
        PREPROCESSING, choice("linear", "nearest"), "How a frame is scaled", CROP, ELEMENT, unset="`linear`")
    rounding: Literal["nearest", "down"] | None = setting(
        PREPROCESSING, choice("nearest", "down"), "How the side that does not fill the input is rounded",
        CROP, ELEMENT, unset="`nearest`")
    pad: float | None = setting(
        PREPROCESSING, number(0, 255), "The padding's pixel value", CROP, ELEMENT, CHECK, unset=_HEADS)
    scale: float | None = setting(
        PREPROCESSING, _ABOVE_0, "`input = (pixel * scale - mean) / std`", CROP, ELEMENT, CHECK, unset=_HEADS)
    mean: tuple[float, float, float] | None = setting(
        PREPROCESSING, several(3, number(-NO_LIMIT), "X,Y,Z", "one number, or three"),
        "Subtracted from each channel, in the model's order", CROP, ELEMENT, CHECK, unset=_HEADS)
    std: tuple[float, float, float] | None = setting(
        PREPROCESSING, several(3, _ABOVE_0, "X,Y,Z", "one number above 0, or three"),
        "Divides each channel, in the model's order", CROP, ELEMENT, CHECK, unset=_HEADS)

    track: bool = setting(
        OBJECTS, SWITCH, "Give each object [a track id](tracking.md)", ELEMENT, PROPERTY, default=False)
    track_score: float | None = setting(
        OBJECTS, number(0.1, 1), "The lowest score that starts a track", ELEMENT, unset="[the tracker's](tracking.md)")
    track_memory: float | None = setting(
        OBJECTS, seconds(0.01, 600), "How long a hidden object keeps its id",
        ELEMENT, unset="[the tracker's](tracking.md)")
    crop_models: Any = setting(
        OBJECTS, kinds.CROP_MODELS, "[Models that run on the objects](cascades.md)", ELEMENT, default=())
    zones: Any = setting(
        OBJECTS, kinds.REGIONS, "[Polygons](zones.md) in which objects are counted", CAMERA, API, ELEMENT, default=())
    lines: Any = setting(
        OBJECTS, kinds.REGIONS, "[Lines](zones.md) whose crossings are counted", CAMERA, API, ELEMENT, default=())

    device: str = setting(
        SPEED, name("auto, cpu, cuda or cuda:N"), "Where the model runs", ELEMENT, PROPERTY, CHECK, default="auto")
    backend: str = setting(
        SPEED, name("auto, or a name such as onnxruntime, torch or tensorrt"), "The [back end](engines.md)",
        INHERITED, ELEMENT, CHECK, default="auto")
    precision: Literal["auto", "fp32", "fp16"] = setting(
        SPEED, choice("auto", "fp32", "fp16"), "The model's arithmetic", INHERITED, ELEMENT, CHECK, default="auto")
    compile: bool = setting(
        SPEED, SWITCH, "Use `torch.compile` on a GPU. `--no-compile` gives a quick first start, and a slower network",
        INHERITED, ELEMENT, CHECK, default=True)
    batch: int | None = setting(
        SPEED, whole(1, 1024), "The largest batch, across cameras. It is halved until the model fits the GPU's memory",
        CROP, unset="an engine file's; else 64 on a GPU, 2 on the CPU")
    batch_wait_ms: float = setting(SPEED, number(0, 1000), "How long a frame waits for its batch to fill", default=5.0)
    decode_threads: int | None = setting(
        SPEED, whole(1, 64), "Decode threads, each with a reader process. Raise it for many software-decoded cameras",
        unset="one for each core, up to 12, on a GPU; a quarter of the cores, from 2 to 16, on the CPU")
    ray: str | None = setting(
        SPEED, text("local|ADDRESS", "local, auto, or a Ray cluster's HOST:PORT"),
        "Spread the cameras over a [Ray cluster](ray.md)", DRIVER, DEPLOYMENT)
    workers: int | None = setting(
        SPEED, whole(1, 1024), "How many workers run on Ray", DRIVER, DEPLOYMENT, unset="one for each GPU")

    max_fps: float | None = setting(
        CAMERAS, number(0.001, 1000), "Infer [at most this many](cameras.md#options) frames a second", CAMERA, API)
    interval: int = setting(
        CAMERAS, whole(0, 1 << 31), "Skip this many frames after each one that is inferred",
        CAMERA, API, ELEMENT, PROPERTY, default=0)
    tile: int = setting(
        CAMERAS, kinds.TILE,
        "Also run the model on [overlapping tiles](cameras.md#tiles) of this side, to find small objects",
        CAMERA, API, default=0)
    loop: bool = setting(CAMERAS, SWITCH, "Play a video file at its own pace, for ever", CAMERA, default=False)
    transport: Literal["auto", "tcp", "udp"] = setting(
        CAMERAS, choice("auto", "tcp", "udp"), "RTSP's transport", CAMERA, API, default="auto")
    timeout: float = setting(
        CAMERAS, seconds(0.1, 600), "The time to connect, and between packets", CAMERA, API, default=5.0)
    tls: Any = setting(
        CAMERAS, kinds.TLS, "[Which certificate to trust](cameras.md#tls): `ca_file`, `fingerprint` or `verify=false`",
        CAMERA, API, unset="verify")

    state: str | None = setting(
        OUTPUT, kinds.FOLDER, "Where counts, undelivered events and the API's changes [are kept](site.md#state)",
        unset="a folder for the config file in `$XDG_STATE_HOME/camloom`")
    serve: str | None = setting(
        OUTPUT, text("[HOST:]PORT", "PORT or HOST:PORT"), "The [console, metrics and API](serving.md)",
        DRIVER, DEPLOYMENT)
    token: str | None = setting(
        OUTPUT, text("TEXT", "text", secret=True), "The server's token; prefer `$CAMLOOM_TOKEN` to the flag", DRIVER)
    max_frames: int | None = setting(OUTPUT, whole(1), "Stop each camera after this many frames")
    duration: float | None = setting(
        OUTPUT, seconds(1 / NO_LIMIT), "Stop after a time such as `90s`, `2h` or `7d`. It starts with a warm model",
        DRIVER)
    keep_open: bool = setting(
        OUTPUT, SWITCH, "Go on when no camera is left. It is for programs that add cameras later",
        DRIVER, default=False)
    out: str | None = setting(
        OUTPUT, kinds.OUTPUT_FILE, "The events, as JSON Lines, [`.sqlite` or `.csv`](outputs.md); `-` for stdout",
        DRIVER, DEPLOYMENT)
    overwrite: bool = setting(OUTPUT, SWITCH, "Replace an existing `out` or `video`", DEPLOYMENT, default=False)
    append: bool = setting(OUTPUT, SWITCH, "Add to an existing `out`", DRIVER, DEPLOYMENT, default=False)
    rotate_bytes: int | None = setting(
        OUTPUT, kinds.BYTES, "[Start a new events file](outputs.md#rotation) at a size such as `100MB`",
        DRIVER, DEPLOYMENT)
    rotate_every: float | None = setting(
        OUTPUT, seconds(0.1), "Start a new events file after a time such as `1h` or `1d`", DRIVER, DEPLOYMENT)
    rotate_keep: int | None = setting(OUTPUT, whole(1), "Keep only this many old events files", DRIVER, DEPLOYMENT)
    video: str | None = setting(
        OUTPUT, kinds.OUTPUT_FILE,
        "[Annotated video](outputs.md#video): a mosaic, or with `{camera}` in its name a file for each", DEPLOYMENT)
    font: str | None = setting(
        OUTPUT, kinds.INPUT_FILE, "A [font](outputs.md#fonts) for the labels in pictures",
        ELEMENT, unset="found by script")
    mqtt: str | None = setting(
        OUTPUT, text("URL", "mqtt://HOST/TOPIC", secret=True),
        "Publish the events to [an MQTT broker](outputs.md#mqtt), as `mqtt://HOST/TOPIC`", DEPLOYMENT)
    mqtt_send: Literal["all", "objects", "events"] = setting(
        OUTPUT, choice("all", "objects", "events"), "Which frames go to the broker", DEPLOYMENT, default="all")
    webhook: str | None = setting(
        OUTPUT, text("URL", "an http or https URL", secret=True),
        "[POST](outputs.md#webhook) the frames that have zone or line events", DRIVER, DEPLOYMENT)
    webhook_secret: str | None = setting(
        OUTPUT, text("TEXT", "text", secret=True), "What signs the POSTs; prefer `$CAMLOOM_WEBHOOK_SECRET` to the flag",
        DRIVER, DEPLOYMENT)
    record: Any = setting(
        OUTPUT, kinds.RECORD, "[A snapshot and a clip](site.md#snapshots-and-clips) for each event", DEPLOYMENT)
    blur: tuple[str, ...] = setting(
        OUTPUT, kinds.classes(256), "The classes that are [blurred](site.md#blur) in every picture", default=())
    sink: list[Any] | None = setting(
        OUTPUT, kinds.FUNCTIONS, "[Functions](outputs.md#a-function) that get the results on a thread of their own",
        DRIVER, DEPLOYMENT)

    def __repr__(self) -> str:
        shown = (f"{key}={'...' if each.kind.secret else repr(getattr(self, key))}" for key, each in SETTINGS.items())
        return f"Settings({', '.join(shown)})"
# fmt: on


SETTINGS: dict[str, Setting] = {each.name: each.metadata["setting"] for each in fields(Settings)}


def keys_for(*scopes: Scope) -> tuple[str, ...]:
    """The settings that have any of these scopes."""
    return tuple(key for key, each in SETTINGS.items() if any(scope in each.scopes for scope in scopes))
