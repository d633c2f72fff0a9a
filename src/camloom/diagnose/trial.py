"""The user's pipeline without its cameras, as `soak` and `bench` run it."""

import itertools
import logging
import os
import shutil
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from camloom import demo
from camloom.config import Settings, make_settings, named_sources, read_config
from camloom.diagnose.simulation import Footage, footage_of
from camloom.errors import ArgumentError
from camloom.facade import Pipeline
from camloom.pipeline.results import Frame
from camloom.runtime import checks
from camloom.settings import DEPLOYMENT, keys_for

log = logging.getLogger("camloom")
_DEPLOYED = keys_for(DEPLOYMENT)
_END_S = 12.0


class Trial:
    """`given` holds the pipeline's arguments, over those of the `config` file. Its video files are the footage."""

    def __init__(self, config: str | os.PathLike[str] | None, given: Mapping[str, Any], fps: float | None) -> None:
        given = {key: value for key, value in given.items() if value is not None}
        stored = read_config(Path(config), given) if config else given
        values = {key: x for key, x in stored.items() if x is not None and (key in given or key not in _DEPLOYED)}
        if "ray" in values:
            raise ArgumentError("ray is set, but a trial measures one process; run it on one node, without ray")
        self.model = values.pop("model", None if "nvinfer" in values else demo.MODEL)
        self.sources = named_sources(values.pop("cameras", []))
        self.settings: Settings = make_settings(values)
        self.caps = [source.max_fps or self.settings.max_fps for source in self.sources.values()] or [
            self.settings.max_fps
        ]
        self._numbers = itertools.count(1)
        self._values = {"out": os.devnull} | values | {"duration": None, "max_frames": None, "loop": None}
        fps = None if fps is None else checks.number("fps", fps, 0.1, 1000)
        self.footage: Footage = footage_of(self.sources.values(), fps)
        if self.sources and not any(source.kind == "video" for source in self.sources.values()):
            log.info("there is no video file among the sources, so the simulated cameras show the demo's street")

    def duration_s(self, default: float) -> float:
        by_frames = self.settings.max_frames and self.settings.max_frames / self.footage.fps
        return min(filter(None, (self.settings.duration, by_frames)), default=default)

    def cameras(self, source: str | Path) -> Iterator[tuple[str, dict[str, Any]]]:
        """New names, with the arguments of `add_camera`. They take the `max_fps` and `tile` of the user's in turn."""
        tiles = [{"tile": each.tile} if "tile" in each.own else {} for each in self.sources.values()] or [{}]
        for number, cap, tile in zip(self._numbers, itertools.cycle(self.caps), itertools.cycle(tiles)):
            yield f"camera{number}", {"source": source, **({"max_fps": cap} if cap else {}), **tile}

    def open(self) -> Pipeline:
        """It has a state folder of its own: a deployment's holds real cameras, and events that are still to be sent."""
        state = tempfile.mkdtemp(prefix="camloom-trial-")
        weakref.finalize(self, shutil.rmtree, state, ignore_errors=True)
        pipeline = Pipeline(self.model, **self._values | {"keep_open": True, "state": state})
        pipeline.wait_compiled()
        return pipeline


class Consumer:
    """Iterates in a thread of its own, so that a probe that hangs cannot hang the trial."""

    def __init__(self, pipeline: Pipeline, take: Callable[[Frame], None] | None = None) -> None:
        self._pipeline, self._take = pipeline, take
        self._error: BaseException | None = None
        self._ended = threading.Event()
        threading.Thread(target=self._run, name="camloom-trial", daemon=True).start()

    def _run(self) -> None:
        try:
            if self._take is None:
                self._pipeline.run()
            else:
                for frame in self._pipeline:
                    self._take(frame)
        except BaseException as error:
            self._error = error
        finally:
            self._ended.set()

    def wait(self, seconds: float) -> bool:
        """False if the pipeline has been stopped. Raises what it raised."""
        ended = self._ended.wait(seconds)
        if self._error:
            raise self._error
        return not ended

    def finish(self) -> bool:
        """False if it hangs."""
        self._pipeline.stop()
        return not self.wait(_END_S)
