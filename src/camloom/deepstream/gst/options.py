"""From the element's properties to a model and its settings."""

import logging
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from camloom.config import Settings, read_yaml
from camloom.config.settings import check_key
from camloom.errors import ArgumentError, quoted
from camloom.pipeline.runner import read_arguments

log = logging.getLogger("camloom")
# Those that mean something here. A new setting is refused until it is listed, and so is never ignored.
_KEYS = {
    *("model", "head", "probe", "remap", "labels", "score", "iou", "max_detections", "blank", "layers", "trust"),
    *("input_size", "color", "fit", "pad", "scale", "mean", "std", "interval", "font"),
    *("track", "track_score", "track_memory", "crop_models", "zones", "lines"),
    *("nvinfer", "filters", "class_count", "output", "softmax", "interpolation", "rounding", "task"),
    *("device", "backend", "precision", "compile"),
}
_REPEATABLE = ("probe", "layers", "remap")


def choose(properties: Mapping[str, Any], options: str | None, config: str | None) -> tuple[Any, Settings]:
    """Properties go before `options`, and those before the config file, which `camloom run` may use as well."""
    in_file = read_yaml(Path(config)) if config else {}
    if unused := [key for key in in_file if key not in _KEYS]:
        log.warning('"%s" sets %s, which the element does not use', config, ", ".join(unused))
    values = {key: value for key, value in in_file.items() if key in _KEYS} | _parse(options or "") | dict(properties)
    if not (values.get("model") or values.get("nvinfer")):
        raise ArgumentError("the element has no model; set model=FILE, or config=FILE.yaml")
    return read_arguments(values.pop("model", None), values.pop("head", None), None, values)[:2]


def _parse(options: str) -> dict[str, Any]:
    try:
        pairs = [(key, value) for key, value in (word.split("=", 1) for word in shlex.split(options))]
    except ValueError:
        raise ArgumentError(f"options is {quoted(options)}; use NAME=VALUE pairs with spaces between them") from None
    values: dict[str, Any] = {}
    for spelled, value in pairs:
        check_key(key := spelled.replace("-", "_"))
        if key not in _KEYS:
            raise ArgumentError(
                f"options sets {key}, which means nothing in an element: GStreamer brings the frames one by one, "
                "and takes the results; leave it out"
            )
        values[key] = [*values.get(key, ()), value] if key in _REPEATABLE else value
    return values
