"""From the values that a user gives to checked settings."""

from collections.abc import Callable, Mapping
from typing import Any

from camloom.config.crop_models import read_crop_models, read_models
from camloom.config.filters import read_filters
from camloom.config.record import read_record
from camloom.config.regions import read_region, read_regions
from camloom.config.tls import read_tls
from camloom.errors import ArgumentError, unknown_key
from camloom.settings import SETTINGS, Settings, kinds

KEYS = ("model", "cameras", *SETTINGS)
STRUCTURES: dict[kinds.Kind, Callable[[str, Any], Any]] = {
    kinds.CROP_MODELS: lambda _, value: read_crop_models(value, convert),
    kinds.FILTERS: lambda _, value: read_filters(value),
    kinds.MODELS: lambda _, value: read_models(value, convert),
    kinds.OUTLINE: lambda _, value: read_region(value),
    kinds.RECORD: lambda _, value: read_record(value),
    kinds.REGIONS: read_regions,
    kinds.TLS: lambda _, value: read_tls(value),
}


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
    kind = SETTINGS[key].kind
    if isinstance(value, tuple) and value == SETTINGS[key].default:
        return value
    return None if value is None else STRUCTURES.get(kind, kind.read)(key, value)
