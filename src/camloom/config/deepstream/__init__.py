"""DeepStream's files as camloom's settings. Each key is honoured, listed as irrelevant, warned of, or refused."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from camloom.config.deepstream.models import crop_configs, merge_configs, model_config, overridden
from camloom.config.deepstream.report import KeyReport
from camloom.config.settings import check_key, make_settings
from camloom.errors import ArgumentError
from camloom.settings import Settings


def model_and_settings(model: Any, values: Mapping[str, Any]) -> tuple[Any, Settings]:
    """`make_settings`, where the model or a crop model may be an nvinfer config. `values` override that."""
    for key in values:
        check_key(key)
    report = KeyReport()
    first = model_config({**values, "model": model}, report)
    merged = merge_configs(first, crop_configs(first.given.pop("crop_models", None), report))
    model, settings = merged.pop("model", None), make_settings(merged)
    if model is None:
        raise ArgumentError("there is no model; give an ONNX file, an nvinfer config, or yolox-nano")
    report.log()
    return model, settings


class ProbeConfig(NamedTuple):
    settings: Settings
    unique_id: int | None
    on_crops: bool
    attaches_tensors: bool
    parses: bool  # nvinfer's own parser adds objects too
    host_copy: bool
    batch: int


def read_for_probe(path: str | Path, given: Mapping[str, Any]) -> ProbeConfig:
    """For a config that DeepStream itself runs, so its model and its pixels' formula are of no concern."""
    report = KeyReport()
    config, given = model_config({**given, "nvinfer": path}, report)
    if config is None:
        raise ArgumentError("the probe has no config; give the path of nvinfer's")
    settings = make_settings(overridden(config.for_probe(given), given))
    report.irrelevant.clear()
    report.log()
    host_copy = not config.keys.integer("disable-output-host-copy")
    facts = config.unique_id, config.on_crops, config.attaches_tensors, config.parses, host_copy
    return ProbeConfig(settings, *facts, config.keys.integer("batch-size", 1))
