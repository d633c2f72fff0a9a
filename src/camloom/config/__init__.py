"""Reading settings and cameras: from keywords, flags, camloom's YAML files and DeepStream's configs."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from camloom.config.cameras import named_sources
from camloom.config.crop_models import CropModel
from camloom.config.deepstream import model_and_settings
from camloom.config.deepstream.app import GROUPS, read_app
from camloom.config.deepstream.report import KeyReport
from camloom.config.deepstream.syntax import DEEPSTREAM_SUFFIXES
from camloom.config.settings import make_settings
from camloom.config.yaml_file import parse, read_yaml
from camloom.files import YAML_SUFFIXES
from camloom.settings import Settings
from camloom.video.limits import check_count

__all__ = ["CropModel", "Settings", "make_settings", "model_and_settings", "named_sources", "read_config", "read_yaml"]


def read_config(path: Path, overrides: Mapping[str, Any]) -> dict[str, Any]:
    """The file's settings, with the overrides that are not None in their place."""
    given = {key: value for key, value in overrides.items() if value is not None}
    if _is_deepstreams(path):
        values = read_app(path, given, report := KeyReport())
        report.log()
        return values
    values = read_yaml(path)
    if given.get("overwrite") or given.get("append"):
        values.update(overwrite=None, append=None)
    if not (values.get("ray") or given.get("ray")):
        check_count(len(values.get("cameras") or ()))
    return values | given


def _is_deepstreams(path: Path) -> bool:
    if path.suffix.lower() in YAML_SUFFIXES:
        return any(key.value in GROUPS for key, _ in parse(path).value)
    return path.suffix.lower() in DEEPSTREAM_SUFFIXES
