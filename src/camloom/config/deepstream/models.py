"""A pipeline's settings with its nvinfer configs spelt out, and linked by their ids."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from camloom.config.crop_models import NO_MODEL, blamed
from camloom.config.deepstream.nvinfer import Nvinfer
from camloom.config.deepstream.report import Report
from camloom.config.deepstream.syntax import is_config
from camloom.config.settings import convert
from camloom.errors import ArgumentError


class Stage(NamedTuple):
    """A model's config, if it has one, and the settings that override it."""

    config: Nvinfer | None
    given: dict[str, Any]


def stage_of(values: Mapping[str, Any], report: Report) -> Stage:
    given = {key: value for key, value in values.items() if value is not None}
    if is_config(given.get("model")):
        if "nvinfer" in given:
            raise ArgumentError("model and nvinfer are both configs; make model an ONNX file, or leave one out")
        given["nvinfer"] = given.pop("model")
    if "head" in given:
        given["head"] = convert("head", given["head"])
    path = convert("nvinfer", given.pop("nvinfer", None))
    return Stage(Nvinfer(Path(path), report) if path else None, given)


def crop_stages(crop_models: Any, report: Report) -> dict[str, Stage]:
    stages = {}
    for each in convert("crop_models", crop_models) or ():
        with blamed(each.name):
            stages[each.name] = stage_of(each.entry(), report)
    return stages


def spell_out(first: Stage, crops: Mapping[str, Stage]) -> dict[str, Any]:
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


def _target(config: Nvinfer, first: Nvinfer | None, crops: Mapping[str, Stage]) -> str | None:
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
