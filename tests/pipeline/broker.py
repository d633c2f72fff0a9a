"""Mosquitto on loopback, and a subscriber to it."""

import getpass
import json
import os
import shutil
import socket
import subprocess
import threading

from tests import needs
from tests.live import refusing_port, wait_for

mqtt = needs.module("paho.mqtt.client")


def program(name):
    return shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin") or needs.lacking(name)


class Broker:
    """`port` has the given lines of configuration. Subscribers use a second port, which is open to all."""

    def __init__(self, folder, *lines):
        with refusing_port() as self.port, refusing_port() as self.open_port:
            pass
        self.url, self._config = f"mqtt://127.0.0.1:{self.port}", folder / "mosquitto.conf"
        general = ["per_listener_settings true", f"user {getpass.getuser()}", "max_queued_messages 0"]
        general += ["persistence true", f"persistence_location {folder}/"]  # a subscriber's session outlasts a restart
        listeners = [f"listener {self.open_port} 127.0.0.1", "allow_anonymous true", f"listener {self.port} 127.0.0.1"]
        self._config.write_text("\n".join([*general, *listeners, *(lines or ["allow_anonymous true"]), ""]))

    def start(self):
        self._process = subprocess.Popen([program("mosquitto"), "-c", self._config], stderr=subprocess.DEVNULL)
        wait_for(self._listens, "mosquitto")

    def _listens(self):
        assert self._process.poll() is None, "mosquitto has ended"
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def stop(self):
        self._process.terminate()
        self._process.wait()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()


class Subscriber:
    def __init__(self, broker):
        self.messages, self._broker, self._ready = [], broker, threading.Event()
        self._client = mqtt.Client(mqtt.CallbackAPIVersion.VERSION2, "subscriber", clean_session=False)
        self._client.reconnect_delay_set(0.1, 0.1)
        self._client.on_connect = lambda client, *_: client.subscribe("#", 1)
        self._client.on_subscribe = lambda *_: self._ready.set()
        self._client.on_message = lambda _, __, message: self.messages.append(message)

    def events(self, count):
        wait_for(lambda: len(self.messages) >= count, lambda: f"{count} messages, after {len(self.messages)}")
        return [json.loads(message.payload) for message in self.messages]

    def __enter__(self):
        self._client.connect("127.0.0.1", self._broker.open_port)
        self._client.loop_start()
        assert self._ready.wait(60)
        return self

    def __exit__(self, *_):
        self._client.disconnect()
        self._client.loop_stop()
