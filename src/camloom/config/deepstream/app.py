"""A deepstream-app config as a pipeline's settings."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from camloom.config.crop_models import check_model_count
from camloom.config.deepstream.group import Entry, Group
from camloom.config.deepstream.models import ModelConfig, crop_configs, merge_configs, model_config
from camloom.config.deepstream.nvinfer import Nvinfer
from camloom.config.deepstream.report import KeyReport
from camloom.config.deepstream.sinks import outputs_of
from camloom.config.deepstream.sources import cameras_of
from camloom.config.deepstream.syntax import read_groups
from camloom.config.settings import convert
from camloom.errors import ArgumentError

GROUPS = ("application", "primary-gie", "streammux", "property")  # by which a YAML file is known to be DeepStream's
_ON_THE_ELEMENT = (
    "interval",
    "gie-unique-id",
    "gpu-id",
    "model-engine-file",
    "operate-on-gie-id",
    "operate-on-class-ids",
)
_IRRELEVANT = {
    "tiled-display": "a mosaic lays itself out",
    "osd": "camloom draws in its own style",
    "streammux": "batches form by themselves, and frames keep their size",
    "message-converter": "events have one format",
}
_REFUSED = {
    "nvds-analytics": "write its regions as zones and lines",
    "pre-process": "state the preprocessing in the nvinfer config",
    "secondary-pre-process": "state the preprocessing in the nvinfer config",
    "dewarper": "have the camera dewarp",
    "ds-example": "make it a probe",
    "img-save": "save frame.pixels() in a probe",
    "message-consumer": "use the camera API of --serve",
    "segvisual": "do without masks",
}


def read_app(path: Path, overrides: Mapping[str, Any], report: KeyReport) -> dict[str, Any]:
    """With `overrides` in place of the file's values, and every nvinfer config expanded."""
    groups = read_groups(path, report)
    if "property" in groups:
        raise ArgumentError(f'"{path}" is an nvinfer config, which has no sources; give it as --model or --nvinfer')
    first = model_config(overrides, report)
    values = _models(path, groups, first, report)
    cameras = cameras_of(groups, convert("interval", values.get("interval")) or 0)
    if not cameras:
        report.warnings[f'"{path}" has no enabled source'] = None
    tiles = groups.get("tiled-display")
    is_mosaic = len(cameras) == 1 or bool(tiles and tiles.integer("enable"))
    stated = outputs_of(groups, first.given, is_mosaic) | _general(groups, values)
    for name, group in groups.items():
        if name in _IRRELEVANT:
            group.ignore_all(_IRRELEVANT[name])
        elif name in ("application", "tests"):
            group.ignore_rest()
        elif advice := next((text for start, text in _REFUSED.items() if name.startswith(start)), None):
            if group.is_enabled():
                raise group.refusal(None, f"is an element that camloom lacks; {advice}, and set enable=0")
        elif group.is_enabled(1):
            group.warn(None, "is a group that camloom does not know, and is ignored")
    return (
        {key: value for key, value in stated.items() if value is not None}
        | values
        | {"cameras": values.get("cameras", cameras)}
    )


def _models(path: Path, groups: dict[str, Group], first: ModelConfig, report: KeyReport) -> dict[str, Any]:
    config, given = first[0], dict(first.given)
    primary = _enabled(groups, "primary-gie")
    if not (primary or config or "model" in given):
        raise ArgumentError(f'"{path}" has no enabled [primary-gie]; enable it, or pass --model')
    if primary:
        if (application := groups.get("application")) and (gpu := application.take("global-gpu-id")):
            primary.entries.setdefault("gpu-id", gpu)
        config = _nvinfer(primary, config, report)
    if tracker := _enabled(groups, "tracker"):
        given.setdefault("track", True)
        tracker.warn(None, "becomes camloom's own tracker; --track-score and --track-memory tune it")
        tracker.ignore_all("its keys are NVIDIA's tracker's")
    crops = crop_configs(given.pop("crop_models", None), report)
    secondaries = [gie for name in list(groups) if name.startswith("secondary-gie") and (gie := _enabled(groups, name))]
    check_model_count(len(secondaries))
    for gie in secondaries:
        own = crops.get(gie.name, ModelConfig(None, {}))
        crops[gie.name] = ModelConfig(_nvinfer(gie, own.config, report), own.given)
    return merge_configs(ModelConfig(config, given), crops)


def _enabled(groups: dict[str, Group], name: str) -> Group | None:
    group = groups.pop(name, None)
    return group if group and group.is_enabled() else None


def _nvinfer(gie: Group, config: Nvinfer | None, report: KeyReport) -> Nvinfer:
    """`config` takes the place of the group's own, if there is one."""
    if gie.integer("plugin-type") and not config:
        raise gie.refusal("plugin-type", "is Triton's nvinferserver, whose configs are not read; write one for nvinfer")
    if gie.integer("input-tensor-meta"):
        raise gie.refusal("input-tensor-meta", "needs nvdspreprocess; state the preprocessing in the nvinfer config")
    key = "config-file-path" if "config-file-path" in gie else "config-file"
    if config:
        gie.ignore("another config is given", key)
    elif not (path := gie.path(key)):
        raise gie.refusal(None, "has no config-file; name the model's nvinfer config there")
    elif not os.path.isfile(path):  # noqa: PTH113 - it never raises
        raise gie.refusal(key, f'is "{path}", which does not exist; correct it, or pass another config as --model')
    else:
        config = Nvinfer(path, report)
    element: dict[str, Entry] = {key: entry for key in _ON_THE_ELEMENT if (entry := gie.take(key))}
    if "labelfile-path" not in config.keys and (labels := gie.take("labelfile-path")):
        element["labelfile-path"] = labels
    config.keys.entries |= element  # which beats the file
    gie.ignore("the nvinfer config has its own", *(["labelfile-path"] if "labelfile-path" not in element else []))
    gie.ignore_rest()
    return config


def _general(groups: Mapping[str, Group], values: Mapping[str, Any]) -> dict[str, Any]:
    stated: dict[str, Any] = {}
    if (tests := groups.get("tests")) and tests.integer("file-loop"):
        stated["loop"] = True
    if application := groups.get("application"):
        for key in [key for key in application.entries if key.endswith("-output-dir")]:
            application.warn(key, "is not written to; --out writes the objects as JSON Lines")
    crops = values.get("crop_models", {}).values()
    rules = [
        *crops,
        *(rule for model in (values, *crops) for rule in convert("filters", model.get("filters", {})).values()),
    ]
    if (muxer := groups.get("streammux")) and any({"min_size", "max_size", "bands"} & rule.keys() for rule in rules):
        size = f"{muxer.integer('width')}x{muxer.integer('height')}"
        muxer.warn(None, f"made sizes count pixels at {size}; here they count each camera's own")
    return stated
