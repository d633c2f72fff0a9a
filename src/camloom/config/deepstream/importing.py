"""`import-deepstream`: DeepStream's files as one pipeline.yaml."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml

from camloom.config.deepstream.app import read_app
from camloom.config.deepstream.models import ModelConfig, crop_configs, merge_configs, model_config
from camloom.config.deepstream.nvinfer import Nvinfer
from camloom.config.deepstream.report import KeyReport
from camloom.config.deepstream.syntax import read_groups
from camloom.config.settings import STRUCTURES, convert, make_settings
from camloom.errors import ArgumentError
from camloom.files import saving
from camloom.heads.zoo import KNOWN
from camloom.settings import CROP, SETTINGS, keys_for, kinds


def import_files(paths: Sequence[Path], given: Mapping[str, Any], target: Path) -> None:
    """One app config, or the nvinfer configs of one program. `given` override their settings."""
    report = KeyReport()
    given = {key: _plain(key, value) for key, value in given.items()}
    if len(paths) == 1 and "property" not in read_groups(paths[0], report):
        values = read_app(paths[0], given, report)
    else:
        values = _linked(paths, given, report)
    make_settings({key: value for key, value in values.items() if key not in ("model", "cameras")})
    portable = _Portable(target.resolve().parent, report).settings(values)
    text = yaml.safe_dump(portable, sort_keys=False, allow_unicode=True, default_flow_style=None, width=120)
    if not values.get("cameras"):
        text += "# cameras:\n#   gate: rtsp://gate.example/live\n"
    head, notes = f"From {', '.join(path.name for path in paths)}", report.lines()
    with saving(target, "the pipeline") as partial:
        partial.touch(0o666 & (paths[0].stat().st_mode | 0o600))  # it may hold the same passwords
        partial.write_text(f"{_comments([head])}{text}\n{_comments(notes)}", "utf-8", "backslashreplace")
    report.log(with_reasons=True)


def _plain(key: str, value: Any) -> Any:
    """Converted, unless that gives objects which YAML cannot hold."""
    is_kept = key == "model" or SETTINGS[key].kind in STRUCTURES.keys() - {kinds.FILTERS}
    return value if is_kept else convert(key, value)


def _linked(paths: Sequence[Path], given: Mapping[str, Any], report: KeyReport) -> dict[str, Any]:
    first = model_config(given, report)
    configs = [Nvinfer(path, report) for path in paths]
    flagged, crops = crop_configs(first.given.pop("crop_models", None), report), dict[str, ModelConfig]()
    for path, config in zip(paths, configs, strict=True):
        if config.on_crops:
            name = re.sub(r"[^\w-]+", "-", path.stem)[:60]
            name = f"{name}-{len(crops)}" if name in crops else name
            # With no other config, the flags can only mean this one.
            own = {
                key: first.given.pop(key)
                for key in ("model", *keys_for(CROP))
                if key in first.given and len(paths) == 1
            }
            crops[name] = ModelConfig(config, own | flagged.pop(name, ModelConfig(None, {})).given)
        elif first.config:
            raise ArgumentError(f'"{path}" is a second model on whole frames; import it alone, or set process-mode=2')
        else:
            first = first._replace(config=config)
    if not (first.config or "model" in first.given):
        report.warnings["these models run on objects; add the model that finds them, or import its config too"] = None
    return merge_configs(first, crops | flagged)


class _Portable:
    """Paths from the new file's folder where they are near it, and text that no variable is looked for in."""

    def __init__(self, folder: Path, report: KeyReport) -> None:
        self._folder, self._report = folder, report

    def settings(self, values: Mapping[str, Any]) -> dict[str, Any]:
        return {key: self._value(key, value) for key, value in values.items() if value or key != "cameras"}

    def _value(self, key: str, value: Any) -> Any:
        if key == "cameras":
            return {name: self._value("source", camera) for name, camera in value.items()}
        if key == "crop_models":
            return {name: self.settings(model) for name, model in value.items()}
        role = SETTINGS[key].kind.path if key in SETTINGS else "input" if key in ("model", "source") else None
        if isinstance(value, Mapping):  # only a camera's keys are settings; others may be labels
            return self.settings(value) if key == "source" else {x: self._value("", item) for x, item in value.items()}
        if isinstance(value, list | tuple):
            return [self._value(key if role == "code" or key == "plugins" else "", item) for item in value]
        if isinstance(value, float) and value.is_integer():
            return int(value)
        if not isinstance(value, str):
            return value
        if role == "code" and (match := re.fullmatch(r"(.*\.py)(:\w+)?", value)):
            value = self._path(key, match[1]) + (match[2] or "")
        elif role in ("input", "output") and "://" not in value and value not in ("-", *KNOWN):
            value = self._path(key, value, must_exist=role == "input")
        return value.replace("${", "$${")

    def _path(self, key: str, text: str, must_exist: bool = True) -> str:
        if must_exist and not os.path.exists(text):  # noqa: PTH110 - it never raises
            self._report.warnings[f'{key}: "{text}" does not exist here; put it there, or change the line'] = None
        whole = Path(text).absolute()
        # Links are followed only in the folder, since ".." after one does not lead back.
        whole = Path(os.path.realpath(whole.parent), whole.name) if "\0" not in text else whole
        near = os.path.relpath(whole, self._folder)
        is_near = near.count("../") <= 2 and os.path.commonpath([whole, self._folder]) != "/"
        return (near if re.match(r"\.|\w.*\.", near) else f"./{near}") if is_near else str(whole)


def _comments(lines: list[str]) -> str:
    return "".join(f"# {''.join(x if x.isprintable() else '?' for x in line[:1000])}\n" for line in lines)
