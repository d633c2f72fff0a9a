"""A pipeline's settings with its nvinfer configs expanded, and linked by their ids."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from camloom.config.crop_models import NO_MODEL, blamed
from camloom.config.deepstream.nvinfer import Nvinfer
from camloom.config.deepstream.report import KeyReport
from camloom.config.deepstream.syntax import is_config
from camloom.config.settings import convert
from camloom.errors import ArgumentError


class ModelConfig(NamedTuple):
    """A model's config, if it has one, and the settings that override it."""

    config: Nvinfer | None
    given: dict[str, Any]


def model_config(values: Mapping[str, Any], report: KeyReport) -> ModelConfig:
    given = {key: value for key, value in values.items() if value is not None}
    if is_config(given.get("model")):
        if "nvinfer" in given:
            raise ArgumentError("model and nvinfer are both configs; make model an ONNX file, or leave one out")
        given["nvinfer"] = given.pop("model")
    if "head" in given:
        given["head"] = convert("head", given["head"])
    path = convert("nvinfer", given.pop("nvinfer", None))
    return ModelConfig(Nvinfer(Path(path), report) if path else None, given)


def crop_configs(crop_models: Any, report: KeyReport) -> dict[str, ModelConfig]:
    configs = {}
    for each in convert("crop_models", crop_models) or ():
        with blamed(each.name):
            configs[each.name] = model_config(each.entry(), report)
    return configs


def merge_configs(first: ModelConfig, crops: Mapping[str, ModelConfig]) -> dict[str, Any]:
    values = overridden(first.config.as_first(first.given) if first.config else {}, first.given)
    tracked = bool(convert("track", values.get("track")) or values.get("zones") or values.get("lines"))
    entries: dict[str, dict[str, Any]] = {}
    for name, (config, given) in crops.items():
        with blamed(name), _with_its_flags(name):
            if not (config or "model" in given):
                raise ArgumentError(NO_MODEL)
            of = given.get("of") or (_target(config, first.config, crops) if config else None)
            models = config.as_crop_models(given, of, tracked) if config else [{}]
            for index, model in enumerate(models[:1] if "output" in given else models):
                if index and f"{name}-{index}" in crops:
                    raise ArgumentError(f'its output {index} would be called "{name}-{index}" too; rename one')
                entries[f"{name}-{index}" if index else name] = overridden(model, given)
    return values | ({"crop_models": entries} if entries else {})


@contextmanager
def _with_its_flags(name: str) -> Iterator[None]:
    try:
        yield
    except ArgumentError as error:
        text = re.sub(r" --(head|iou|mean)\b", lambda flag: f" --crop-models {name}.{flag[1]}=...", str(error))
        raise ArgumentError(text.replace(" --model beside the config", f" --crop-models {name}=FILE")) from None


def _target(config: Nvinfer, first: Nvinfer | None, crops: Mapping[str, ModelConfig]) -> str | None:
    """The crop model on whose objects this one works, or None for the first model."""
    wanted = config.keys.integer("operate-on-gie-id", -1, -1)
    others = {name: other for name, (other, _) in crops.items() if other and other is not config}
    if first and first.unique_id == wanted:
        return None
    if named := [name for name, other in others.items() if other.unique_id == wanted]:
        return named[0]
    if wanted >= 0 and first and first.unique_id:
        config.keys.warn("operate-on-gie-id", f"is {wanted}, which no model has; it takes the first model's objects")
    elif wanted < 0 and any(other.parses for other in others.values()):
        config.keys.warn(None, "has no operate-on-gie-id; here it takes the first model's objects, and no others")
    return None


def overridden(values: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """A filter that is given changes only the limits that it names."""
    merged = {key: value for key, value in values.items() if value is not None} | dict(given)
    if values.get("filters") and "filters" in given:
        own = convert("filters", given["filters"])
        merged["filters"] = values["filters"] | {x: values["filters"].get(x, {}) | rule for x, rule in own.items()}
    return merged
