"""Events as MQTT messages, one for each frame."""

import hashlib
import logging
import math
import random
import threading
import time
from collections import deque
from collections.abc import Callable

from camloom.config import Settings
from camloom.errors import OutputError, one_line
from camloom.installing import extra_advice
from camloom.pipeline.sinks.delivery import Delivery
from camloom.pipeline.sinks.mqtt.address import parse
from camloom.pipeline.sinks.mqtt.messages import Messages, selected
from camloom.pipeline.sinks.spool import Spool

log = logging.getLogger("camloom")
_FIRST_PAUSE_S, _LAST_PAUSE_S = 0.1, 10.0
_HEALTHY_COUNT, _HEALTHY_S = 50, 1.0  # files wait for a broker that takes as many in this time, and for no slower one
_BACKLOG = 512  # messages by which they may run ahead of it
_LOG_EVERY_S = 60.0


class MqttSink:
    """Only its own thread touches the network."""

    def __init__(self, settings: Settings, may_wait: Callable[[], bool]) -> None:
        self._address, self._send, self._may_wait = parse(settings.mqtt or ""), settings.mqtt_send, may_wait
        try:
            from camloom.pipeline.sinks.mqtt.connection import BrokerConnection
        except ImportError:
            raise OutputError(f"mqtt needs paho-mqtt 2.1 or later; {extra_advice('mqtt')}") from None
        self._connection = BrokerConnection
        self._title = f"the MQTT broker at {self._address}"
        self.spool = Spool(self._title)
        self._messages = Messages(self.spool, self._address.topic)
        # Without the login and the options, so that the events that wait are still found once those are put right.
        self.identity = f"mqtt://{self._address}/{self._address.topic}"
        self.folder_name = f"mqtt-{hashlib.sha256(self.identity.encode()).hexdigest()[:12]}"
        self._thread = threading.Thread(target=self._run, name="camloom-mqtt", daemon=True)
        self._hurry = threading.Event()
        self._taken_s = deque([-math.inf], _HEALTHY_COUNT)  # when it took the last messages
        self._pause_s, self._logged_s, self._reported = _FIRST_PAUSE_S, -math.inf, False

    def start(self) -> None:
        self._thread.start()

    def write(self, lines: bytes) -> None:
        if lines := selected(lines, self._send):
            self.spool.wait(_BACKLOG, self._is_worth_waiting)
            self.spool.put(lines)

    def _is_worth_waiting(self) -> bool:
        return time.monotonic() - self._taken_s[0] < _HEALTHY_S and self._may_wait()

    def _run(self) -> None:
        while not self.spool.closed.is_set():
            try:
                self._connection(self._address, self._messages, self._working).run()
            except Exception as error:  # paho raises all sorts at a peer that speaks no MQTT
                self._failed(one_line(error))
                if self._hurry.wait(self._pause_s * random.uniform(0.75, 1)):
                    self.spool.closed.wait(2 * _FIRST_PAUSE_S)
                self._pause_s = min(2 * self._pause_s, _LAST_PAUSE_S)

    def _failed(self, problem: str) -> None:
        if self.spool.closed.is_set():
            return
        self.spool.problem = problem
        if (now := time.monotonic()) - self._logged_s >= _LOG_EVERY_S:
            self._logged_s, self._reported = now, True
            log.warning("%s is down: %s; its events are kept, and the run goes on", self._title, problem)

    def _working(self, took_one: bool) -> None:
        self.spool.problem = None
        if took_one:
            self._taken_s.append(time.monotonic())
            self._pause_s = _FIRST_PAUSE_S
        if self._reported:
            self._reported = False
            log.info("%s is back", self._title)

    def delivery(self) -> Delivery:
        return self.spool.read()

    def close(self) -> None:
        self._hurry.set()
        self.spool.close(self._may_wait(), self._is_worth_waiting)
        if self.spool.read().waiting and not self.spool.problem and self._taken_s[-1] < 0:
            self.spool.problem = "it never answered"
        if self._thread.ident:
            self._thread.join(0.5)  # a name look-up or a connect cannot be interrupted; the thread ends after it
