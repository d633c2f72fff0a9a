"""The pipeline as users meet it: cameras in, frames with their objects out."""

import atexit
import os
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

from camloom.cluster import ClusterRunner
from camloom.config import Settings, read_config
from camloom.config.state import default_state
from camloom.errors import ArgumentError
from camloom.heads.labels import Labels
from camloom.pipeline.health import Health
from camloom.pipeline.local import LocalRunner
from camloom.pipeline.results import Frame
from camloom.pipeline.results.pixels import Snapshot
from camloom.pipeline.runner import Runner, read_arguments
from camloom.pipeline.stats import CameraStats
from camloom.web import Server


class Pipeline:
    """Runs a model on many cameras, on this machine or on Ray. Iterate over it for the results, or call `run`.

    The keyword arguments are the settings of docs/configuration.md. The model is loaded and warm when the
    constructor returns. One thread iterates; any may add and remove cameras, read `stats` and call `stop`.
    """

    def __init__(self, model: Any = None, head: Any = None, *, cameras: Any = None, **settings: Any) -> None:
        model, chosen, sources = read_arguments(model, head, cameras, settings)
        with ExitStack() as resources:
            # Its port is taken before the slow part.
            server = resources.enter_context(closing(Server(chosen.serve, chosen.token))) if chosen.serve else None
            kind = ClusterRunner if chosen.ray else LocalRunner
            self._runner: Runner = resources.enter_context(closing(kind(model, chosen, sources)))
            if server:
                resources.callback(server.close)  # first of all, so that no request meets a closed pipeline
                server.start(self._runner)
            self._resources = resources.pop_all()
        self.user_code, self._is_entered = self._runner.user_code, False
        self.address = server.address if server else None
        atexit.register(self.close)  # threads that are inside CUDA or ONNX Runtime must not outlive the interpreter

    @classmethod
    def from_yaml(cls, path: str | os.PathLike[str], **overrides: Any) -> "Pipeline":
        """A pipeline from a config file, camloom's or deepstream-app's. Overrides replace its values, unless None."""
        values = read_config(Path(path), overrides)
        if values.get("model") is None and values.get("nvinfer") is None:
            raise ArgumentError(f'"{path}" names no model; add a line such as model: yolox-nano')
        return cls(**values | {"state": values.get("state") or default_state(Path(path))})

    @property
    def settings(self) -> Settings:
        return self._runner.settings

    @property
    def engine(self) -> Any:
        """The `Engine`. On Ray, only its description and its `reason`."""
        return self._runner.engine

    @property
    def labels(self) -> Labels:
        """The model's class names by id, after `remap`."""
        if self._runner.labels is None:
            raise ArgumentError("on Ray, only the workers know the labels; read each object's label instead")
        return self._runner.labels

    def add_camera(self, name: str, source: str | int | os.PathLike[str], **options: Any) -> None:
        """Start reading a source. A folder or glob of several videos gives cameras named NAME/VIDEO.

        The options are a camera's own settings, which override the pipeline's.
        """
        self._runner.add_camera(name, source, **options)

    def update_camera(self, name: str, **options: Any) -> None:
        """Change its zones, lines, classes, score, region, tile or models as it runs. None means the pipeline's."""
        self._runner.update_camera(name, **options)

    def swap_model(self, model: Any, **settings: Any) -> None:
        """Load, check and try another first model, and then let it take over between two batches.

        If it raises, the old one runs on. The model settings stay as they are, unless they are given; None resets one.
        """
        self._runner.swap_model(model, **settings)

    def remove_camera(self, name: str) -> None:
        """Stop reading a camera and forget it. Its frames that are already decoded still come out."""
        self._runner.remove_camera(name)

    def add_worker(self) -> None:
        """On Ray: one more, as soon as a node has room for it. Cameras move to it once it is warm."""
        self._runner.add_worker()

    def wait_compiled(self) -> None:
        """At a GPU's first start, slower models serve while the fast ones are compiled. This waits for those."""
        self._runner.wait_compiled()

    def stats(self) -> dict[str, CameraStats]:
        return self._runner.stats()

    def health(self) -> Health:
        """Stage times, latency, totals, resources and warnings, as of now."""
        return self._runner.health()

    def history(self, whole: bool = False) -> list[dict[str, float]]:
        """A sample for each second of the last ten minutes, or up to 512 that span the whole run."""
        return self._runner.history(whole)

    def snapshot(self, name: str, width: int = 480) -> Future[Snapshot]:
        """A camera's next frame, with its picture scaled down. Callers who ask before it comes share one future."""
        return self._runner.snapshot(name, width)

    def __iter__(self) -> Iterator[Frame]:
        """Frames, in order for each camera, until no camera is left, the duration passes or `stop` is called.

        A file that fails does not end the others. It raises SourceError once they are through.
        """
        with self._to_the_end():
            yield from self._runner.frames()

    def run(self) -> None:
        """Like iterating, for when the results only go to the outputs."""
        with self._to_the_end():
            self._runner.run()

    def stop(self) -> None:
        """Take no more frames, and end the iteration after those under way. Safe in a signal handler."""
        self._runner.stopping = True

    @property
    def stopping(self) -> bool:
        return self._runner.stopping

    @property
    def stays_open(self) -> bool:
        """Whether the run goes on without cameras: by `keep_open`, or since the API has paused or removed them."""
        return self._runner.stays_open

    def close(self) -> None:
        """End the readers and threads, and complete the output files. `stats` still works afterwards."""
        atexit.unregister(self.close)
        self._resources.close()

    def __enter__(self) -> "Pipeline":
        self._is_entered = True
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @contextmanager
    def _to_the_end(self) -> Iterator[None]:
        """Without `with`, nobody may ever close the pipeline, so its outputs are completed when its run is over."""
        try:
            yield
        except Exception:
            self._complete_outputs()
            raise
        self._complete_outputs()

    def _complete_outputs(self) -> None:
        if not (self._is_entered or self._runner.pause()):
            self.close()
