"""Every setting, its type and its default. A description says what is allowed, and ends up in error messages."""

import math
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Annotated, Any, Literal, get_type_hints

import msgspec
from msgspec import Meta

from camloom.config import crop_models, filters
from camloom.config.classes import read_classes
from camloom.config.regions import read_regions
from camloom.config.tls import read_tls
from camloom.errors import ArgumentError, quoted, unknown_key
from camloom.importing import split_named

_Fraction = Annotated[float, Meta(ge=0, le=1)]
_Finite = Annotated[float, Meta(ge=-1e9, le=1e9)]
_Positive = Annotated[float, Meta(ge=1e-9, le=1e9)]
_Side = Annotated[int, Meta(ge=1, le=8192)]
_Text = Annotated[str, Meta(pattern="^[^\0]+$")]
_Switch = Annotated[bool, "true or false"]
_UNIT_S = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_UNIT_BYTES = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "ki": 1 << 10, "mi": 1 << 20, "gi": 1 << 30}
_TIMES = ("duration", "timeout", "track_memory", "rotate_every", "every")
_PAIRS = ("input_size", "min_size", "max_size", "bands")
_VERBATIM = ("nvinfer", "labels", "out", "video", "font", "mqtt", "serve", "token", "of", "ray", "state")
_SECRETS = ("token", "mqtt")


class Settings(msgspec.Struct, frozen=True, kw_only=True):
    head: Annotated[Any, "a head's name, a function, or FILE.py:FUNCTION"] = None
    task: Annotated[
        Literal["detect", "segment", "pose", "obb", "classify"] | None, "detect, segment, pose, obb or classify"
    ] = None
    nvinfer: Annotated[_Text | None, "the path of an nvinfer config"] = None
    probe: Annotated[list[Any] | None, "a function or FILE.py:FUNCTION, or a list of up to 64"] = None
    on_probe_error: Annotated[Literal["skip", "publish"], "skip or publish"] = "skip"
    remap: Annotated[dict[str, str | None] | None, "OLD=NEW pairs, or a mapping from old labels to new"] = None
    labels: Annotated[_Text | list[str] | None, "a file's path, or a list of names"] = None
    score: Annotated[_Fraction, "a number from 0 to 1"] = 0.25
    iou: Annotated[_Fraction, "a number from 0 to 1"] = 0.45
    max_detections: Annotated[int, Meta(ge=1, le=10_000), "a whole number from 1 to 10000"] = 300
    filters: Any = None
    class_count: Annotated[Annotated[int, Meta(ge=1, le=1 << 24)] | None, "a whole number, 1 or more"] = None
    output: Annotated[Annotated[int, Meta(ge=0)] | None, "a whole number, 0 or more"] = None
    softmax: Annotated[bool | None, "true or false"] = None
    blank: Annotated[Annotated[int, Meta(ge=-1)] | None, "first, last or a class id"] = None
    layers: Annotated[list[_Text] | None, "a .py file or a module's name, or a list of them"] = None
    trust: _Switch = False
    # Preprocessing. None leaves the choice to the head.
    input_size: Annotated[tuple[_Side, _Side] | None, "a size up to 8192, or [height, width]"] = None
    color: Annotated[Literal["rgb", "bgr"] | None, "rgb or bgr"] = None
    fit: Annotated[Literal["center", "corner", "stretch", "crop"] | None, "center, corner, stretch or crop"] = None
    interpolation: Annotated[Literal["linear", "nearest"] | None, "linear or nearest"] = None
    rounding: Annotated[Literal["nearest", "down"] | None, "nearest or down"] = None
    pad: Annotated[Annotated[float, Meta(ge=0, le=255)] | None, "a pixel value from 0 to 255"] = None
    scale: Annotated[_Positive | None, "a number above 0, or a fraction such as 1/255"] = None
    mean: Annotated[tuple[_Finite, _Finite, _Finite] | None, "one number, or three"] = None
    std: Annotated[tuple[_Positive, _Positive, _Positive] | None, "one number above 0, or three"] = None

    track: _Switch = False
    track_score: Annotated[Annotated[float, Meta(ge=0.1, le=1)] | None, "a number from 0.1 to 1"] = None
    track_memory: Annotated[Annotated[float, Meta(ge=0.01, le=600)] | None, "seconds from 0.01 to 600"] = None
    crop_models: Any = ()

    device: Annotated[_Text, "auto, cpu, cuda or cuda:N"] = "auto"
    backend: Annotated[_Text, "auto or a back end's name"] = "auto"
    precision: Annotated[Literal["auto", "fp32", "fp16"], "auto, fp32 or fp16"] = "auto"
    compile: _Switch = True
    batch: Annotated[Annotated[int, Meta(ge=1, le=1024)] | None, "a whole number from 1 to 1024"] = None
    batch_wait_ms: Annotated[float, Meta(ge=0, le=1000), "a number from 0 to 1000"] = 5.0
    decode_threads: Annotated[Annotated[int, Meta(ge=1, le=64)] | None, "a whole number from 1 to 64"] = None
    ray: Annotated[_Text | None, "local, auto, or a Ray cluster's HOST:PORT"] = None
    workers: Annotated[Annotated[int, Meta(ge=1, le=1024)] | None, "a whole number from 1 to 1024"] = None

    # For cameras that have no value of their own.
    max_fps: Annotated[Annotated[float, Meta(ge=0.001, le=1000)] | None, "a number from 0.001 to 1000"] = None
    interval: Annotated[int, Meta(ge=0, le=1 << 31), "a whole number of frames, 0 or more"] = 0
    loop: _Switch = False
    transport: Annotated[Literal["auto", "tcp", "udp"], "auto, tcp or udp"] = "auto"
    timeout: Annotated[float, Meta(ge=0.1, le=600), "seconds from 0.1 to 600, or a time such as 500ms or 2m"] = 5.0
    tls: Any = None
    zones: Any = ()
    lines: Any = ()

    state: Annotated[_Text | None, "a folder's path"] = None
    serve: Annotated[_Text | None, "PORT or HOST:PORT"] = None
    token: Annotated[_Text | None, "text"] = None
    max_frames: Annotated[Annotated[int, Meta(ge=1)] | None, "a whole number, 1 or more"] = None
    duration: Annotated[_Positive | None, "seconds above 0, or a time such as 90s, 10m, 2h or 7d"] = None
    keep_open: _Switch = False
    out: Annotated[_Text | None, "a file's path, or - for standard output"] = None
    overwrite: _Switch = False
    append: _Switch = False
    rotate_bytes: Annotated[Annotated[int, Meta(ge=1)] | None, "a size such as 500kB, 100MB or 1GiB"] = None
    rotate_every: Annotated[Annotated[float, Meta(ge=0.1, le=1e9)] | None, "a time from 0.1s, such as 1h or 1d"] = None
    rotate_keep: Annotated[Annotated[int, Meta(ge=1)] | None, "a whole number, 1 or more"] = None
    video: Annotated[_Text | None, "a file's path"] = None
    font: Annotated[_Text | None, "a font file's path"] = None
    mqtt: Annotated[_Text | None, "mqtt://HOST/TOPIC"] = None
    mqtt_send: Annotated[Literal["all", "objects", "events"], "all, objects or events"] = "all"
    sink: Annotated[list[Any] | None, "a function or FILE.py:FUNCTION, or a list of up to 64"] = None

    def __repr__(self) -> str:
        shown = (f"{key}={'...' if key in _SECRETS else repr(getattr(self, key))}" for key in self.__struct_fields__)
        return f"Settings({', '.join(shown)})"


KEYS = ("model", "cameras", *Settings.__struct_fields__)
_TYPES: dict[str, Any] = get_type_hints(Settings, include_extras=True) | filters.OPTIONS | crop_models.OPTIONS


def check_key(key: str) -> None:
    if key not in KEYS:
        raise ArgumentError(unknown_key(key, KEYS))


def make_settings(values: Mapping[str, Any]) -> Settings:
    """Settings from Python values, or from text as flags and YAML give it. None means the default."""
    for key in values:
        check_key(key)
    settings = Settings(**{key: convert(key, value) for key, value in values.items() if value is not None})
    if settings.overwrite and settings.append:
        raise ArgumentError("overwrite and append are both set; choose one")
    if settings.workers and not settings.ray:
        raise ArgumentError("workers is set, but ray is not; add ray with local, or with a cluster's address")
    return settings


def convert(key: str, value: Any) -> Any:
    kind = _TYPES[key]
    if value is None:
        return None
    if key == "crop_models":
        return crop_models.read_crop_models(value, convert)
    if key == "filters":
        return filters.read_filters(value, convert)
    if key in ("zones", "lines"):
        return read_regions(key, value)
    if key == "tls":
        return read_tls(value)
    if key == "classes":
        return read_classes(value, crop_models.MAX_CLASSES)
    try:
        if key in ("head", "probe", "sink"):
            return _functions(key, value)
        return msgspec.convert(_spelled_out(key, value), kind, strict=False)
    except (msgspec.ValidationError, AttributeError, OverflowError, TypeError, ValueError):
        shown = "wrong" if key in _SECRETS else quoted(value)
        has_comma = key not in _PAIRS and re.fullmatch(r"'[0-9]+,[0-9]+ ?\w*'", shown)
        hint = ", with a point in decimals and no comma" if has_comma else ""
        raise ArgumentError(f"{key} is {shown}; use {kind.__metadata__[-1]}{hint}") from None


def _functions(key: str, value: Any) -> Any:
    items = list(value) if key != "head" and isinstance(value, list | tuple) else [value]
    if len(items) > 64 or not all(callable(item) or (isinstance(item, str) and item.strip()) for item in items):
        raise ValueError
    if key != "head":
        return items
    return value.strip().lower() if isinstance(value, str) and not split_named(value)[0] else value


def _spelled_out(key: str, value: Any) -> Any:
    """The ways in which people write a value, as the one way that msgspec takes."""
    if key == "remap" and not isinstance(value, Mapping):
        pairs = [pair.split("=") for text in ([value] if isinstance(value, str) else value) for pair in text.split(",")]
        return {old.strip(): new.strip() for old, new in pairs}
    if key == "remap":
        return {str(old): new for old, new in value.items()}
    if key == "layers":
        return [_spelled_out("out", item) for item in (value if isinstance(value, list | tuple) else [value])]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if key in ("serve", "token") and type(value) is int:
        return str(value)
    if hasattr(value, "tolist"):  # NumPy's numbers
        value = value.tolist()
    if key in ("mean", "std", *_PAIRS):
        parts = value.strip("[]() ").split(",") if isinstance(value, str) else value
        parts = [_number(part) for part in (parts if isinstance(parts, list | tuple) else [parts])]
        return parts * (2 if key in _PAIRS else 3) if len(parts) == 1 else parts
    if not isinstance(value, str) or key in _VERBATIM:
        return value
    word = value.strip().lower()
    if key in ("device", "backend", "precision", "color", "fit", "transport", "mqtt_send", "task", "on_probe_error"):
        return word.replace("centre", "center") if key == "fit" else word
    if _TYPES[key].__metadata__[-1] == "true or false":
        return {"yes": True, "on": True, "no": False, "off": False}.get(word, word)
    if key in _TIMES and (match := re.fullmatch(r"([0-9.]+) *(ms|s|m|h|d)", word)):
        return float(match[1]) * _UNIT_S[match[2]]
    if key == "rotate_bytes" and (match := re.fullmatch(r"([0-9.]+) *([kmg]i?|)b?", word)):
        return round(float(match[1]) * _UNIT_BYTES[match[2]])
    if key == "blank" and word in ("first", "last"):
        return 0 if word == "first" else -1
    return _number(word)


def _number(value: Any) -> Any:
    if isinstance(value, str):
        top, slash, bottom = value.partition("/")
        with suppress(ValueError):
            return int(value)
        with suppress(ValueError, ZeroDivisionError):
            number = float(top) / float(bottom) if slash else float(top)
            return number if math.isfinite(number) else value
    return value
