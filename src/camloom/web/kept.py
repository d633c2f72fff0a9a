"""Adding, changing and removing cameras so that the change outlasts a restart."""

import logging
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from copy import deepcopy
from pathlib import Path
from typing import Any

from camloom.config.cameras import changed, named_sources, options_of, own_keys
from camloom.config.settings import convert
from camloom.errors import ArgumentError, CamloomError, OutputError, quoted, unknown_key
from camloom.pipeline.runner import LIVE_KEYS, Runner
from camloom.settings import API, keys_for
from camloom.video.source import Source
from camloom.web import camera_file
from camloom.web.replies import RequestError, missing, without_urls

log = logging.getLogger("camloom")
_MAX_NOTICES = 8
# Not the readers' own list: a scheme that is added there must not become reachable from here by accident.
_SCHEMES = ("rtsp", "rtsps", "rtmp", "rtmps", "rtp", "http", "https", "udp", "tcp")
_URL = re.compile(rf"(?:{'|'.join(_SCHEMES)})://[^\s/?#]\S*", re.IGNORECASE | re.ASCII)
_KEYS = ("source", *keys_for(API), "models")
EXAMPLE = 'send an object such as {"name": "gate", "source": URL}'


class KeptCameras:
    """One thread at a time makes changes. Make it while the pipeline has only the cameras that it started with."""

    def __init__(self, pipeline: Runner) -> None:
        self._pipeline = pipeline
        self._configured = self._running()
        # Other threads read these two, so they are only replaced.
        self.unstarted: dict[str, str] = {}  # why each kept camera that does not run could not be added
        self.paused: dict[str, Source] = {}

    def _running(self) -> dict[str, Source]:
        return {camera.name: camera.source for camera in self._pipeline.cameras()}

    def sources(self) -> dict[str, Source]:
        return self._running() | self.paused

    def _path(self) -> Path:
        return self._pipeline.state_folder() / camera_file.NAME

    @contextmanager
    def _holding(self) -> Iterator[None]:
        """A run whose cameras an operator has paused or removed waits for more."""
        self._pipeline.is_held = True
        try:
            yield
        finally:
            self._pipeline.is_held = bool(self.paused) or not self._pipeline.cameras()

    def restore(self) -> None:
        try:
            path = self._path()
        except CamloomError as error:  # a pipeline on a read-only disk can still be watched
            log.warning("cameras cannot be added or removed over the API: %s", error)
            return
        changes = camera_file.read(path)
        removed = [name for name in dict.fromkeys(changes.removed) if name in self._configured]
        edited = [name for name in self._configured if name in changes.changed or name in changes.paused]
        if changes.added or removed or edited:
            with self._holding():
                self._restore(changes, removed, edited)
            counts = len(changes.added), len(edited), len(removed), path
            log.info('over the API, %d cameras were added, %d changed and %d removed; "%s" keeps that', *counts)
        if len(removed) < len(changes.removed):  # a camera that comes back into the config is meant to run
            with suppress(OutputError), camera_file.editing(path) as latest:
                latest.removed = [name for name in latest.removed if name in self._configured]

    def _restore(self, changes: camera_file.CameraChanges, removed: list[str], edited: list[str]) -> None:
        for name in removed:
            self._pipeline.remove_camera(name)
        for name in dict.fromkeys([*(name for name in edited if name not in removed), *changes.added]):
            if name in changes.added and name in self._configured and name not in removed:
                log.warning("camera %s is in the config now, which replaces the one added over the API", quoted(name))
            try:
                self._bring(name, changes, changes.changed.get(name, {}))
            except (CamloomError, RequestError) as error:
                with suppress(ArgumentError):
                    self._pipeline.remove_camera(name)
                self.unstarted = self.unstarted | {name: without_urls(str(error))}
                if len(self.unstarted) <= _MAX_NOTICES:
                    log.warning(
                        "camera %s is still kept, but cannot be started: %s", quoted(name), self.unstarted[name]
                    )

    def _fields(self, name: str, changes: camera_file.CameraChanges) -> dict[str, Any]:
        """What the API has said of a camera. It is the file's own dict."""
        if name in self._configured and name not in changes.removed:
            return changes.changed.setdefault(name, {})
        return changes.added[name]

    def _bring(self, name: str, changes: camera_file.CameraChanges, keys: Iterable[str]) -> None:
        """Make a camera what `changes` say. If only such `keys` differ as it can take on, it stays connected."""
        pipeline, fields = self._pipeline, self._fields(name, changes)
        check_fields(fields)
        if name in self._configured and name not in changes.removed:
            source = changed(name, self._configured[name], fields, pipeline.settings)
        else:
            source = named_sources({name: fields}, defaults=pipeline.settings)[name]
        camera = next((each for each in pipeline.cameras() if each.name == name), None)
        is_paused, own = name in changes.paused, {key: options_of(source)[key] for key in own_keys(source)}
        if camera and not (is_paused or camera.connection.has_ended) and set(keys) <= set(LIVE_KEYS):
            pipeline.update_camera(name, **{key: own.get(key) for key in keys})
        else:
            pipeline.check_camera(name, source)
            if camera:
                pipeline.remove_camera(name)
            if not is_paused:
                pipeline.add_camera(name, source)
        self._forget(name)
        self.paused = self.paused | ({name: source} if is_paused else {})

    def add(self, fields: dict[str, Any]) -> str:
        """Returns its name. A change that cannot be kept is not made."""
        if not isinstance(name := fields.get("name"), str) or not isinstance(fields.get("source"), str):
            check_fields({key: value for key, value in fields.items() if key not in ("name", "source")})
            raise RequestError(400, f"name or source is missing, or is not text; {EXAMPLE}")
        check_fields(fields := {key: value for key, value in fields.items() if key != "name"})
        if name in self.sources():
            raise RequestError(409, f"camera {quoted(name)} already exists; remove it, or use another name")
        self._pipeline.add_camera(name, **fields)
        try:
            with camera_file.editing(self._path()) as changes:
                self._drop(name, changes)
                changes.added[name] = fields
        except CamloomError as error:
            self._pipeline.remove_camera(name)
            raise OutputError(str(error)) from None
        self._forget(name)
        return name

    def change(self, name: str, fields: dict[str, Any]) -> None:
        if name not in self.sources() and name not in self.unstarted:
            raise missing(name)
        if not isinstance(is_paused := fields.pop("paused", name in self.paused), bool):
            raise RequestError(400, "paused is neither true nor false; use one of them")
        check_fields(fields)
        undo = None
        with self._holding():
            try:
                with camera_file.editing(self._path()) as changes:
                    if name not in changes.added and (name not in self._configured or name in changes.removed):
                        raise RequestError(409, f"camera {quoted(name)} was added from Python, so change it there")
                    before = deepcopy(changes)
                    self._fields(name, changes).update(fields)
                    changes.paused = [each for each in changes.paused if each != name] + [name] * is_paused
                    self._bring(name, changes, fields)
                    undo = before
            except OutputError:
                if undo:
                    self._bring(name, undo, fields)
                raise

    def remove(self, name: str) -> None:
        if name not in self.sources() and name not in self.unstarted:
            raise missing(name)
        try:
            with camera_file.editing(self._path()) as changes:
                self._drop(name, changes)
        except CamloomError as error:
            raise OutputError(str(error)) from None
        with self._holding():
            with suppress(ArgumentError):  # it does not run
                self._pipeline.remove_camera(name)
            self._forget(name)

    def _drop(self, name: str, changes: camera_file.CameraChanges) -> None:
        changes.added.pop(name, None)
        changes.changed.pop(name, None)
        changes.paused = [each for each in changes.paused if each != name]
        if name in self._configured and name not in changes.removed:
            changes.removed.append(name)

    def _forget(self, name: str) -> None:
        self.unstarted = {each: problem for each, problem in self.unstarted.items() if each != name}
        self.paused = {each: source for each, source in self.paused.items() if each != name}


def check_fields(fields: dict[str, Any]) -> None:
    """A request may name only a network stream. No message repeats a value that could be the source."""
    for key in fields:
        if key not in _KEYS:
            raise RequestError(400, unknown_key(key, _KEYS))
    if "source" in fields:
        if not isinstance(source := fields["source"], str) or not _URL.fullmatch(source) or not source.isprintable():
            raise RequestError(400, f"source is not a network URL; use one with no spaces, of {', '.join(_SCHEMES)}")
        if "${" in source:
            raise RequestError(400, "source holds ${...}, which is not expanded over HTTP; write the value out")
    options = {key: convert(key, fields.get(key)) for key in keys_for(API)}
    if options["tls"] and options["tls"].ca_file:
        raise RequestError(
            400, "tls has a ca_file, but a request names no file; give a fingerprint, or set the pipeline's"
        )
