"""Adding and removing cameras so that the change outlasts a restart."""

import logging
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from camloom.config.state import state_folder
from camloom.errors import ArgumentError, CamloomError, OutputError, quoted
from camloom.pipeline.runner import Runner
from camloom.web import camera_file
from camloom.web.additions import parse_addition
from camloom.web.replies import Refusal, missing, without_urls

log = logging.getLogger("camloom")
_MAX_NOTICES = 8


class KeptCameras:
    """One thread at a time makes changes. Make it while the pipeline has only the cameras that it started with."""

    def __init__(self, pipeline: Runner) -> None:
        self._pipeline, self._configured = pipeline, set(pipeline.stats())
        self._folder = os.path.realpath(os.curdir)
        # Why each kept camera that does not run could not be added. Other threads read it, so it is only replaced.
        self.unstarted: dict[str, str] = {}

    def _path(self) -> Path:
        """Without a state setting, another command that merely uses the same port must not get these cameras."""
        identity = repr(("serve", self._pipeline.settings.serve, self._folder, sorted(self._configured)))
        return state_folder(self._pipeline.settings, identity) / camera_file.NAME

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
        except (CamloomError, Refusal) as error:
            self.unstarted = self.unstarted | {name: without_urls(str(error))}
            if len(self.unstarted) <= _MAX_NOTICES:
                log.warning("camera %s is still kept, but cannot be started: %s", quoted(name), self.unstarted[name])

    def add(self, fields: dict[str, Any]) -> str:
        """Returns its name. A change that cannot be kept is not made."""
        name, source, options = parse_addition(fields)
        if name in self._pipeline.stats():
            raise Refusal(409, f"camera {quoted(name)} already exists; remove it, or use another name")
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

    def _hide_configured(self, name: str, changes: camera_file.Changes) -> None:
        if name in self._configured and name not in changes.removed:
            changes.removed.append(name)

    def _forget_problem(self, name: str) -> None:
        self.unstarted = {each: problem for each, problem in self.unstarted.items() if each != name}
