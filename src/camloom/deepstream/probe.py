"""A probe for nvinfer's source pad that turns a detector's raw tensors into DeepStream's objects."""

import os
import threading
from dataclasses import replace
from pathlib import Path
from typing import Any

from camloom.config.deepstream import ProbeConfig, read_for_probe
from camloom.deepstream.binding import PASS, PATIENCE, USUAL_ID, Binding, Wanted
from camloom.deepstream.decoding import TensorDecoder, compile_kernels
from camloom.deepstream.pyds_binding import Pyds
from camloom.deepstream.service_maker import ServiceMaker
from camloom.deepstream.watch import ProbeMonitor, Stats
from camloom.errors import ArgumentError, quoted, unknown_key
from camloom.heads import head_named
from camloom.heads.labels import names_of, read_lines
from camloom.runtime import checks
from camloom.settings import PROBE, keys_for

_SETTINGS = keys_for(PROBE)


class Probe:
    """Decodes what the nvinfer element of `config` attaches, and adds the objects to their frames.

    With pyds, pass it to `pad.add_probe`. With pyservicemaker, pass `for_service_maker()` to `pipeline.attach`.
    `settings` override the file's. `frame_size` is the muxer's (height, width), for a pad that does not tell it, and
    `unique_id` is for an id that is set on the element. `osd=False` leaves out what only nvdsosd reads.
    """

    def __init__(
        self,
        config: str | os.PathLike[str],
        head: str | None = None,
        *,
        frame_size: tuple[int, int] | None = None,
        unique_id: int | None = None,
        osd: bool = True,
        **settings: Any,
    ) -> None:
        for key in settings:
            if key not in _SETTINGS:
                raise ArgumentError(unknown_key(key, (*_SETTINGS, "frame_size", "unique_id", "osd")))
        if not isinstance(head, str | None):
            raise ArgumentError(f"head is {quoted(head)}; the probe takes the name of a detector's head")
        given = {key: value for key, value in {"head": head, **settings}.items() if value is not None}
        found = read_for_probe(Path(config), given)
        _check(config, found)
        self._settings, self._batch = found.settings, found.batch
        if isinstance(labels := found.settings.labels, str):  # now, so that a wrong path stops the start
            self._settings = replace(found.settings, labels=names_of(read_lines(Path(labels))))
        self._wanted = Wanted(
            (found.unique_id or USUAL_ID) if unique_id is None else checks.integer("unique_id", unique_id, 1),
            found.on_crops,
            found.host_copy,
            found.settings.input_size,
            None if frame_size is None else checks.pair("frame_size", frame_size, 1, 1 << 16),
            bool(osd),
        )
        self._pyds: Pyds | None = None
        self._decoder: TensorDecoder | None = None
        self._watch, self._lock = ProbeMonitor(), threading.Lock()
        compile_kernels(self._settings.head)

    def __call__(self, pad: Any, info: Any, *user_data: Any) -> Any:
        """The pad probe, for pyds. The buffer always goes on."""
        self._handle(None, (pad, info))
        return PASS

    def for_service_maker(self, name: str = "camloom") -> Any:
        """A `pyservicemaker.Probe`, to attach to the nvinfer element."""
        return ServiceMaker(self._wanted).probe(name, self._handle)

    def stats(self) -> Stats:
        """Any thread may ask. Printed, it is a short report."""
        return self._watch.read()

    def _handle(self, binding: Binding | None, buffer: Any) -> None:
        with self._lock:  # one probe may sit on several pads
            self._watch.buffers += 1
            try:
                if binding is None:
                    binding = self._pyds = self._pyds or Pyds(self._wanted)
                self._work(binding, buffer)
            except Exception as error:  # neither binding has a caller that could deal with it
                self._watch.failed(error)

    def _work(self, binding: Binding, buffer: Any) -> None:
        watch, timers = self._watch, self._watch.timers
        start = timers["read"].start()
        if (inferred := binding.read(buffer)) is None:
            if watch.buffers == PATIENCE and not timers["read"].read().calls:
                binding.say_idle()
            return
        count = len(inferred.areas)
        start = timers["read"].stop(start, count)
        if self._decoder is None or self._decoder.layout != inferred.layout:
            self._decoder = TensorDecoder(inferred.layout, self._settings, self._batch)
        parts = self._decoder.decode(inferred)
        start = timers["decode"].stop(start, count)
        objects = self._decoder.rows(parts)
        binding.attach(buffer, inferred.targets, objects)
        timers["attach"].stop(start, count)
        watch.done(count, sum(map(len, objects)))


def _check(path: object, config: ProbeConfig) -> None:
    faults = [
        *[("attaches no tensors", "output-tensor-meta=1")] * (not config.attaches_tensors),
        *[("adds objects of its own", "network-type=100")] * config.parses,
    ]
    if faults:
        effects, keys = (" and ".join(texts) for texts in zip(*faults, strict=True))
        raise ArgumentError(f'with "{path}", nvinfer {effects}; set {keys} under [property]')
    if (head := config.settings.head) and head_named(head).gives != "objects":
        raise ArgumentError(f"head is {quoted(head)}; the probe is for detectors, and nvinfer reads classifiers itself")
