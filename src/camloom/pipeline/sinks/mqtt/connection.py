"""One connection to a broker.

Each has a new paho client, so nothing piles up inside paho: it holds only the window of unacknowledged messages.
The loop is ours, since paho's calls select(), which fails once a process has over 1,023 descriptors.
"""

import select
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion, MQTTProtocolVersion

from camloom.errors import one_line
from camloom.pipeline.sinks.mqtt.address import Address
from camloom.pipeline.sinks.mqtt.messages import SUSPECT, Messages, MqttMessage

TIMEOUT_S = 10.0  # to connect, and for the next acknowledgement
WINDOW = 256
_WINDOW_BYTES = 1 << 20
_KEEPALIVE_S = 30
_IDLE_S, _BUSY_MS = 0.25, 10


class BrokerConnection:
    """`on_working` hears that the broker took a message (True), or that it is there while none waits (False)."""

    def __init__(self, address: Address, messages: Messages, on_working: Callable[[bool], None]) -> None:
        self._address, self._messages, self._on_working = address, messages, on_working
        self._spool = messages.spool
        self._flying: dict[int, MqttMessage] = {}
        self._window, self._flying_bytes = WINDOW, 0
        self._heard_s = 0.0
        self._farewell = "it closed the connection"

    def run(self) -> None:
        """Publish until the spool is closed. Raises OSError when the connection fails."""
        address = self._address
        protocol = MQTTProtocolVersion.MQTTv5 if address.version5 else MQTTProtocolVersion.MQTTv311
        client = Client(CallbackAPIVersion.VERSION2, address.client_id, protocol=protocol, reconnect_on_failure=False)
        client.connect_timeout, client.max_inflight_messages = TIMEOUT_S, 0
        client.on_connect, client.on_publish = self._connected, self._published
        client.on_socket_register_write = lambda *_: None  # with this, paho writes only when it is told to
        if address.user is not None:
            client.username_pw_set(address.user, address.password)  # type: ignore[arg-type]
        if address.tls:
            client.tls_set_context(address.tls)
        client.connect(address.host, address.port, _KEEPALIVE_S)
        link: Any = client.socket()
        try:
            link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._heard_s = time.monotonic()
            while not self._spool.closed.is_set():
                if client.is_connected():
                    self._fill(client)
                self._exchange(client, link)
            client.disconnect()
            client.loop_write()
        except TimeoutError:  # silence says nothing against the messages
            self._messages.give_back(list(self._flying.values()))
            raise
        except Exception:
            self._messages.hung_up(list(self._flying.values()))
            raise
        finally:
            with suppress(OSError):
                link.close()

    def _fill(self, client: Client) -> None:
        address = self._address
        while len(self._flying) < self._window and self._flying_bytes < _WINDOW_BYTES:
            if not (message := self._messages.take(0 if self._flying else _IDLE_S)):
                return
            if not self._flying:
                self._heard_s = time.monotonic()
            elif max(message.hang_ups, next(iter(self._flying.values())).hang_ups) >= SUSPECT:
                self._messages.give_back([message])
                return
            try:
                number = client.publish(message.topic, message.payload, address.qos, address.retain).mid
            except ValueError as error:  # larger than MQTT allows
                self._spool.settle(message.batch, 1, f"a message cannot be published: {one_line(error)}")
            else:
                self._flying[number] = message
                self._flying_bytes += len(message.payload)

    def _exchange(self, client: Client, link: Any) -> None:
        failed = client.loop_write()
        expecting = bool(self._flying) or not client.is_connected()
        if expecting and not failed and not (self._address.tls and link.pending()):
            poll = select.poll()
            poll.register(link, select.POLLIN | (select.POLLOUT if client.want_write() else 0))
            poll.poll(_BUSY_MS)
        if failed or client.loop_read() or client.loop_misc():
            raise ConnectionError(self._farewell)
        if expecting and time.monotonic() - self._heard_s > TIMEOUT_S:
            raise TimeoutError(f"it has not answered for {TIMEOUT_S:g} s")

    def _connected(self, _: Client, __: object, ___: object, reason: Any, properties: Any) -> None:
        self._heard_s = time.monotonic()
        self._window = min(getattr(properties, "ReceiveMaximum", WINDOW), WINDOW)
        if reason.is_failure:
            self._farewell = f"it refused the connection: {str(reason).lower()}"
        elif not self._spool.read().waiting:
            self._on_working(False)

    def _published(self, _: Client, __: object, number: int, reason: Any, ___: object) -> None:
        message, self._heard_s = self._flying.pop(number), time.monotonic()
        self._flying_bytes -= len(message.payload)
        if reason.is_failure:
            self._spool.problem = f'it refused a message on "{message.topic}": {str(reason).lower()}'
            self._messages.settle(message, self._spool.problem)
        else:
            self._on_working(True)
            self._messages.settle(message)
