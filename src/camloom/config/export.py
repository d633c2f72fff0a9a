"""A pipeline as a config file. Its secrets become variables, so that the file can be passed around."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import msgspec
import yaml

from camloom.config.cameras import options_of, own_keys
from camloom.config.crop_models import CropModel
from camloom.config.record import Record
from camloom.config.regions import plain_region
from camloom.heads.zoo import KNOWN
from camloom.importing import split_named
from camloom.settings import SETTINGS, Settings, kinds
from camloom.video.source import Region, Source, Tls

# A path like this is a camera's usual one. Any other may hold a key or a password.
_HARMLESS_PATH = re.compile(r"(?:/[\w.-]{0,15})*", re.ASCII)


def as_yaml(model: Any, settings: Settings, sources: Mapping[str, Source]) -> str:
    export = _Export()
    values = {"model": export.setting("model", model)}
    for key, each in SETTINGS.items():
        if (value := getattr(settings, key)) != each.default and key != "overwrite":
            values[key] = export.variable(f"CAMLOOM_{key}") if each.kind.secret else export.setting(key, value)
    values["cameras"] = {name: export.camera(name, source) for name, source in sources.items()}
    notes = [f"# It needs the variable {name}.\n" for name in export.variables]
    notes += [f"# Its {key} was a Python object, which is left out.\n" for key in export.left_out]
    text = yaml.safe_dump(values, allow_unicode=True, sort_keys=False, default_flow_style=None, width=120)
    return "".join(notes) + text


def plain(value: Any) -> Any:
    """A setting's value as YAML and JSON have it."""
    if isinstance(value, Region):
        return plain(plain_region(value))
    if isinstance(value, Tls):
        return {
            key: getattr(value, key)
            for key in ("ca_file", "fingerprint", "verify")
            if getattr(value, key) != getattr(Tls(), key)
        }
    if isinstance(value, Record):
        keep = f"{value.keep / 1000:f}kB" if isinstance(value.keep, int) else f"{value.keep / 3600:f}h"
        return plain(
            msgspec.structs.asdict(value)
            | {"to": os.path.realpath(value.to), "keep": re.sub(r"\.?0+(?=\D+$)", "", keep)}
        )
    if isinstance(value, tuple) and value and isinstance(value[0], Region):
        return {region.name: plain(region) for region in value}
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    return list(map(plain, value)) if isinstance(value, list | tuple) else value


class _Export:
    def __init__(self) -> None:
        self.variables: dict[str, None] = {}
        self.left_out: dict[str, None] = {}

    def variable(self, wish: str) -> str:
        name = stem = re.sub(r"[^A-Z0-9]+", "_", wish.upper())
        while name in self.variables:
            name = f"{stem}_{len(self.variables)}{'_' * (name != stem)}"
        self.variables[name] = None
        return f"${{{name}}}"

    def setting(self, key: str, value: Any) -> Any:
        kind = SETTINGS[key].kind if key in SETTINGS else kinds.INPUT_FILE if key == "model" else kinds.FRACTION
        if kind in (kinds.MODELS, kinds.CROP_MODELS):
            return {each.name: self._model(each) for each in value}
        if kind.path and kind.repeats:
            return [item for each in value if (item := self._path(key, each))]
        return self._path(key, value) if kind.path and not isinstance(value, list) else _escaped(plain(value))

    def _model(self, chosen: CropModel) -> dict[str, Any]:
        return {key: self.setting(key, value) for key, value in chosen.entry().items()}

    def _path(self, key: str, value: Any) -> str | None:
        if not isinstance(value, str | os.PathLike):
            self.left_out[key] = None
            return None
        file, rest = os.fspath(value), ""
        if key in SETTINGS and SETTINGS[key].kind.path == "code":
            if not (named := split_named(file))[0].endswith(".py"):
                return file
            file, rest = named
        return _escaped(file if file in ("-", *KNOWN) else f"{Path(file).absolute()}{rest}")

    def camera(self, name: str, source: Source) -> dict[str, Any]:
        options = options_of(source)
        return {"source": self._source(name, source)} | {key: _escaped(plain(options[key])) for key in own_keys(source)}

    def _source(self, name: str, source: Source) -> str:
        location = os.fsdecode(source.locations[0])
        if source.kind != "url":
            return _escaped(str(Path(location).parent) if source.locations[1:] else location)
        url = urlsplit(location)
        login, _, host = url.netloc.rpartition("@")
        if url.query or url.scheme.startswith("rtmp") or not _HARMLESS_PATH.fullmatch(url.path):
            return self.variable(f"CAMERA_{name}_URL")
        if login:
            user, has_password, _ = login.partition(":")
            secret = self.variable(f"CAMERA_{name}_{'PASSWORD' if has_password else 'LOGIN'}")
            host = f"{_escaped(user)}:{secret}@{host}" if has_password else f"{secret}@{host}"
        return f"{url.scheme}://{host}{url.path}"


def _escaped(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _escaped(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_escaped, value))
    return value.replace("${", "$${") if isinstance(value, str) else value
