"""Events as MQTT messages, one for each frame."""

import logging
import math
import random
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from functools import lru_cache

from camloom.errors import OutputError, one_line
from camloom.installing import extra_advice
from camloom.pipeline.results import Frame
from camloom.pipeline.sinks.delivery import Delivery
from camloom.pipeline.sinks.events import NOT_JSON, new_encoder
from camloom.pipeline.sinks.mqtt.address import parse
from camloom.pipeline.sinks.names import CAMERA, escaped
from camloom.pipeline.sinks.outbox import Outbox, Parcel
from camloom.video.camera import DecodedFrame

log = logging.getLogger("camloom")
_FIRST_PAUSE_S, _LAST_PAUSE_S = 0.1, 10.0
_HEALTHY_PER_S = 50  # files wait for a broker that takes this many messages a second, and for no slower one
_BACKLOG = 512  # messages by which they may run ahead of it
_LOG_EVERY_S = 60.0


class MqttSink:
    """Only its own thread touches the network."""

    def __init__(self, url: str, send: str, may_wait: Callable[[], bool]) -> None:
        self._address, self._send, self._may_wait = parse(url), send, may_wait
        try:
            from camloom.pipeline.sinks.mqtt.connection import Connection
        except ImportError:
            raise OutputError(f"mqtt needs paho-mqtt 2.1 or later; {extra_advice('mqtt')}") from None
        self._connection = Connection
        self._title = f"the MQTT broker at {self._address}"
        self._outbox, self._encoder = Outbox(self._title), new_encoder()
        self._thread = threading.Thread(target=self._run, name="camloom-mqtt", daemon=True)
        self._hurry = threading.Event()
        self._taken_s = deque([-math.inf], _HEALTHY_PER_S)  # when it took the last messages
        self._pause_s, self._logged_s, self._reported = _FIRST_PAUSE_S, -math.inf, False

    def start(self) -> None:
        self._thread.start()

    def write(self, frames: Sequence[Frame], decoded: Sequence[DecodedFrame]) -> None:
        parcels = []
        for frame in frames:
            if self._send == "all" or frame.events or (self._send == "objects" and frame.objects):
                try:
                    parcels.append(
                        Parcel(self._encoder.encode(frame), 1, _topic(self._address.topic, str(frame.camera)))
                    )
                except NOT_JSON as error:
                    self._outbox.lose(1, f"a probe has put in what JSON cannot hold ({one_line(error)})")
        if parcels:
            self._outbox.wait(_BACKLOG, self._is_worth_waiting)
            self._outbox.put(parcels)

    def _is_worth_waiting(self) -> bool:
        return time.monotonic() - self._taken_s[0] < 1 and self._may_wait()

    def _run(self) -> None:
        while not self._outbox.closed.is_set():
            try:
                self._connection(self._address, self._outbox, self._working).run()
            except Exception as error:  # paho raises all sorts at a peer that speaks no MQTT
                self._failed(one_line(error))
                if self._hurry.wait(self._pause_s * random.uniform(0.75, 1)):
                    self._outbox.closed.wait(2 * _FIRST_PAUSE_S)
                self._pause_s = min(2 * self._pause_s, _LAST_PAUSE_S)

    def _failed(self, problem: str) -> None:
        if self._outbox.closed.is_set():
            return
        self._outbox.problem = problem
        if (now := time.monotonic()) - self._logged_s >= _LOG_EVERY_S:
            self._logged_s, self._reported = now, True
            log.warning("%s is down: %s; it is retried, and the run goes on", self._title, problem)

    def _working(self, took_one: bool) -> None:
        self._outbox.problem = None
        if took_one:
            self._taken_s.append(time.monotonic())
            self._pause_s = _FIRST_PAUSE_S
        if self._reported:
            self._reported = False
            log.info("%s is back", self._title)

    def delivery(self) -> Delivery:
        return self._outbox.read()

    def close(self) -> None:
        self._hurry.set()
        self._outbox.close(self._is_worth_waiting)
        if self._outbox.read().lost and not self._outbox.problem and self._taken_s[-1] < 0:
            self._outbox.problem = "it never answered"
        if self._thread.ident:
            self._thread.join(0.5)  # a name look-up or a connect cannot be interrupted; the thread ends after it


@lru_cache(maxsize=4096)
def _topic(pattern: str, camera: str) -> str:
    return pattern.replace(CAMERA, escaped(camera, "+#"))
