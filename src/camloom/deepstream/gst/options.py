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
from camloom.settings import ELEMENT, SETTINGS, keys_for

log = logging.getLogger("camloom")
_KEYS = ("model", *keys_for(ELEMENT))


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
    for name, value in pairs:
        check_key(key := name.replace("-", "_"))
        if key not in _KEYS:
            raise ArgumentError(
                f"options sets {key}, which means nothing in an element: GStreamer brings the frames one by one, "
                "and takes the results; leave it out"
            )
        values[key] = [*values.get(key, ()), value] if key in SETTINGS and SETTINGS[key].kind.repeats else value
    return values
