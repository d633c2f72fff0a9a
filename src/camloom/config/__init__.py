"""Typed settings. A flag, a keyword argument and a YAML key of the same name are the same setting."""

from camloom.config.any_file import read_config
from camloom.config.cameras import named_sources
from camloom.config.crop_models import CropModel
from camloom.config.deepstream import model_and_settings
from camloom.config.settings import Settings, make_settings
from camloom.config.yaml_file import read_yaml

__all__ = ["CropModel", "Settings", "make_settings", "model_and_settings", "named_sources", "read_config", "read_yaml"]
