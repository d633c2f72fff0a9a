"""Adding and removing cameras so that the change outlasts a restart."""

import logging
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from camloom.config.settings import convert
from camloom.errors import ArgumentError, CamloomError, OutputError, quoted, unknown_key
from camloom.pipeline.runner import Runner
from camloom.settings import API, keys_for
from camloom.web import camera_file
from camloom.web.replies import RequestError, missing, without_urls

log = logging.getLogger("camloom")
_MAX_NOTICES = 8
# Not the readers' own list: a scheme that is added there must not become reachable from here by accident.
_SCHEMES = ("rtsp", "rtsps", "rtmp", "rtmps", "rtp", "http", "https", "udp", "tcp")
_URL = re.compile(rf"(?:{'|'.join(_SCHEMES)})://[^\s/?#]\S*", re.IGNORECASE | re.ASCII)
_OPTIONS = (*keys_for(API), "models")
_KEYS = ("name", "source", *_OPTIONS)
EXAMPLE = 'send an object such as {"name": "gate", "source": URL}'


class KeptCameras:
    """One thread at a time makes changes. Make it while the pipeline has only the cameras that it started with."""

    def __init__(self, pipeline: Runner) -> None:
        self._pipeline, self._configured = pipeline, set(pipeline.stats())
        # Why each kept camera that does not run could not be added. Other threads read it, so it is only replaced.
        self.unstarted: dict[str, str] = {}

    def _path(self) -> Path:
        return self._pipeline.state_folder() / camera_file.NAME

    def restore(self) -> None:
        try:
            path = self._path()
        except CamloomError as error:  # a pipeline on a read-only disk can still be watched
            log.warning("cameras cannot be added or removed over the API: %s", error)
            return
        changes = camera_file.read(path)
        removed = [name for name in dict.fromkeys(changes.removed) if name in self._configured]
        for name in removed:
            self._pipeline.remove_camera(name)
        for name, fields in changes.added.items():
            if name in self._configured and name not in removed:
                log.warning("camera %s is in the config now, which replaces the one added over the API", quoted(name))
            else:
                self._restart(name, fields)
        if changes.added or removed:
            counts = len(changes.added), len(removed)
            log.info('over the API, %d cameras were added and %d removed; "%s" keeps those changes', *counts, path)
        if len(removed) < len(changes.removed):  # a camera that comes back into the config is meant to run
            with suppress(OutputError), camera_file.editing(path) as latest:
                latest.removed = [name for name in latest.removed if name in self._configured]

    def _restart(self, name: str, fields: dict[str, Any]) -> None:
        try:
            _, source, options = parse_addition(fields | {"name": name})
            self._pipeline.add_camera(name, source, **options)
        except (CamloomError, RequestError) as error:
            self.unstarted = self.unstarted | {name: without_urls(str(error))}
            if len(self.unstarted) <= _MAX_NOTICES:
                log.warning("camera %s is still kept, but cannot be started: %s", quoted(name), self.unstarted[name])

    def add(self, fields: dict[str, Any]) -> str:
        """Returns its name. A change that cannot be kept is not made."""
        name, source, options = parse_addition(fields)
        if name in self._pipeline.stats():
            raise RequestError(409, f"camera {quoted(name)} already exists; remove it, or use another name")
        self._pipeline.add_camera(name, source, **options)
        try:
            with camera_file.editing(self._path()) as changes:
                changes.added[name] = {key: value for key, value in fields.items() if key != "name"}
                self._hide_configured(name, changes)
        except CamloomError as error:
            self._pipeline.remove_camera(name)
            raise OutputError(str(error)) from None
        self._forget_problem(name)
        return name

    def remove(self, name: str) -> None:
        if name not in self._pipeline.stats() and name not in self.unstarted:
            raise missing(name)
        try:
            with camera_file.editing(self._path()) as changes:
                changes.added.pop(name, None)
                self._hide_configured(name, changes)
        except CamloomError as error:
            raise OutputError(str(error)) from None
        with suppress(ArgumentError):  # it was never started
            self._pipeline.remove_camera(name)
        self._forget_problem(name)

    def _hide_configured(self, name: str, changes: camera_file.CameraChanges) -> None:
        if name in self._configured and name not in changes.removed:
            changes.removed.append(name)

    def _forget_problem(self, name: str) -> None:
        self.unstarted = {each: problem for each, problem in self.unstarted.items() if each != name}


def parse_addition(fields: dict[str, Any]) -> tuple[str, str, dict[str, Any]]:
    """The name, source and options of a request, which may name only a network stream.

    No message repeats a value that could be the source.
    """
    for key in fields:
        if key not in _KEYS:
            raise RequestError(400, unknown_key(key, _KEYS))
    name, source = fields.get("name"), fields.get("source")
    if not isinstance(name, str) or not isinstance(source, str):
        raise RequestError(400, f"name or source is missing, or is not text; {EXAMPLE}")
    if not _URL.fullmatch(source) or not source.isprintable():
        raise RequestError(400, f"source is not a network URL; use one with no spaces, of {', '.join(_SCHEMES)}")
    if "${" in source:
        raise RequestError(400, "source holds ${...}, which is not expanded over HTTP; write the value out")
    options = {
        key: fields[key] if key == "models" else convert(key, fields[key])
        for key in _OPTIONS
        if fields.get(key) is not None
    }
    if "tls" in options and options["tls"].ca_file:
        raise RequestError(
            400, "tls has a ca_file, but a request names no file; give a fingerprint, or set the pipeline's"
        )
    return name, source, options
