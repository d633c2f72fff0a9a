"""A worker's part in a swap of the model. No worker installs the new one before all have loaded it."""

import tempfile
import threading
from concurrent.futures import Future
from dataclasses import replace
from pathlib import Path

from camloom.cluster.bundle import Bundle
from camloom.cluster.messages import Started
from camloom.cluster.share import Share
from camloom.config.settings import convert
from camloom.errors import CamloomError, one_line
from camloom.pipeline.runner import MODEL_KEYS


class Swap:
    def __init__(self, share: Share, number: int, bundle: Bundle, scratch: str) -> None:
        self.number, self.verdict = number, Future[bool]()
        self.answer: Started | str | None = None
        self._folder = tempfile.TemporaryDirectory(dir=scratch)
        threading.Thread(target=self._run, args=(share, bundle), name="camloom-swap", daemon=True).start()

    def _run(self, share: Share, bundle: Bundle) -> None:
        try:
            values = bundle.unpack(Path(self._folder.name))
            settings = replace(share.settings, **{key: convert(key, values[key]) for key in MODEL_KEYS})
            with share.loaded(values["model"], settings) as new:
                self.answer = Started(str(new.engine), new.engine.reason, new.catalogue, [])
                if self.verdict.result():
                    new.install()
        except Exception as error:
            self.answer = (
                str(error) if isinstance(error, CamloomError) else f"{type(error).__name__}: {one_line(error)}"
            )
