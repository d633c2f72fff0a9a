"""MQTT, against Mosquitto and against sockets that misbehave."""

import logging
import subprocess
import sys
import threading

import pytest

from camloom import CamloomError
from camloom.config import make_settings
from camloom.pipeline.results import ZoneEvent
from camloom.pipeline.sinks import Sinks, mqtt, spool
from camloom.pipeline.sinks.mqtt.address import parse
from tests import needs
from tests.live import Running, Server, refusing_port, wait_for
from tests.media import read_events, spot_pipeline, write_video
from tests.pipeline.broker import Broker, Subscriber, program
from tests.pipeline.outputs import falling_short, feed, frames, started, write
from tests.video.sites import Certificate

connection = needs.module("camloom.pipeline.sinks.mqtt.connection")
ACCEPTED = b"\x20\x02\x00\x00"  # a CONNACK


def delivery(sinks):
    return sinks.deliveries()["mqtt"]


def settled(sinks):
    wait_for(lambda: not delivery(sinks).waiting, lambda: delivery(sinks))
    return delivery(sinks)


@pytest.fixture
def brief(monkeypatch):
    monkeypatch.setattr(spool, "FLUSH_S", 0.1)
    monkeypatch.setattr(spool, "FILES_FLUSH_S", 0.1)


def test_a_run_on_files_publishes_its_events(tmp_path):
    clip, out = write_video(tmp_path / "clip.mp4"), tmp_path / "e.jsonl"
    with Broker(tmp_path) as broker, Subscriber(broker) as subscriber:
        cameras = {"门 1": clip, "a+b#/c": clip}
        with spot_pipeline(cameras=cameras, out=out, mqtt=f"{broker.url}/site/{{camera}}/events") as pipeline:
            pipeline.run()
        assert subscriber.events(60) == read_events(out)
    assert {message.topic for message in subscriber.messages} == {"site/门 1/events", "site/a%2Bb%23%2Fc/events"}
    assert pipeline.health().sinks == {"mqtt": (60, 0, 0, None)}


@pytest.mark.parametrize("query", ["", "qos=0", "version=5"])
def test_files_wait_for_a_healthy_broker(query, tmp_path, monkeypatch):
    monkeypatch.setattr(spool, "MAX_BYTES", 120_000)  # room for some 750 events
    monkeypatch.setattr("camloom.pipeline.sinks.mqtt._HEALTHY_S", 30)  # a busy machine may hold up the broker too
    with Broker(tmp_path) as broker, Subscriber(broker) as subscriber:
        with started(mqtt=f"{broker.url}/t?{query}") as sinks:
            feed(sinks, range(100))
            settled(sinks)
            feed(sinks, range(100, 3000), batch=64)
        assert delivery(sinks) == (3000, 0, 0, None)
        assert [event["frame"] for event in subscriber.events(3000)] == list(range(3000))


@pytest.mark.parametrize(("send", "expected"), [("objects", [1, 2]), ("events", [2])])
def test_which_frames_are_sent_and_retained(send, expected, tmp_path):
    batch = frames(range(3))
    batch[0].objects = batch[2].objects = []
    batch[2].events = [ZoneEvent("leave", "lobby", 1, 0, "car")]
    with Broker(tmp_path) as broker:
        with started(mqtt=f"{broker.url}/t?retain=true", mqtt_send=send) as sinks:
            write(sinks, batch)
        assert delivery(sinks) == (len(expected), 0, 0, None)
        with Subscriber(broker) as latecomer:
            assert latecomer.events(1)[0]["frame"] == 2


def test_a_broker_that_restarts_in_mid_run(tmp_path, caplog):
    caplog.set_level(logging.INFO, "camloom")
    with Broker(tmp_path) as broker, Subscriber(broker) as subscriber:
        pipeline = spot_pipeline(cameras={"a": write_video(tmp_path / "a.mp4")}, loop=True, mqtt=f"{broker.url}/t")
        with Running(pipeline) as run:
            subscriber.events(5)
            broker.stop()
            run.until(lambda: (x := pipeline.health().sinks["mqtt"]).problem and x.waiting > 10)
            broker.start()
            run.until(lambda: not pipeline.health().sinks["mqtt"].problem)
            run.more(5)
        numbers = [frame.frame for frame in run.frames["a"]]
        assert pipeline.health().sinks["mqtt"] == (len(numbers), 0, 0, None)
        wait_for(lambda: subscriber.events(1)[-1]["frame"] == numbers[-1])
        assert list(dict.fromkeys(event["frame"] for event in subscriber.events(1))) == numbers
    assert (caplog.text.count("is down"), caplog.text.count("is back")) == (1, 1)


def test_passwords(tmp_path, caplog, brief):
    users = tmp_path / "users"
    subprocess.run([program("mosquitto_passwd"), "-b", "-c", users, "me", "hunter2@/:#?"], check=True)
    with Broker(tmp_path, f"password_file {users}") as broker:
        with started(mqtt=broker.url.replace("//", "//me:hunter2@%2F:#?@") + "/t") as sinks:
            feed(sinks, range(5))
            assert settled(sinks) == (5, 0, 0, None)
        with falling_short("not taken 5 frames", mqtt=broker.url.replace("//", "//me:hunter2@") + "/t") as sinks:
            feed(sinks, range(5))
            wait_for(lambda: delivery(sinks).problem)
        assert delivery(sinks) == (0, 0, 5, "it refused the connection: not authorized")
        with started(mqtt=broker.url.replace("//", "//me:hunter2@%2F:#?@") + "/t") as sinks:
            assert settled(sinks) == (5, 0, 0, None)
    assert "not authorized" in caplog.text
    assert "hunter2" not in caplog.text + repr(parse("mqtt://me:hunter2@host/t"))


def test_tls(tmp_path, brief):
    own = Certificate(tmp_path, "test")
    key, pem = own.key, own.file
    lines = "allow_anonymous true", f"cafile {pem}", f"certfile {pem}", f"keyfile {key}", "require_certificate true"
    with Broker(tmp_path, *lines) as broker:
        url = f"mqtts://127.0.0.1:{broker.port}/t?certfile={pem}&keyfile={key}"
        with started(mqtt=f"{url}&cafile={pem}") as sinks:
            feed(sinks, range(1000))
            assert settled(sinks) == (1000, 0, 0, None)
        with started(mqtt=url) as sinks:
            assert "certificate verify failed" in wait_for(lambda: delivery(sinks).problem)


def test_a_message_that_makes_the_broker_hang_up_is_the_only_one_lost(tmp_path, caplog):
    with Broker(tmp_path, "allow_anonymous true", "max_packet_size 1000") as broker, Subscriber(broker) as subscriber:
        with falling_short("lost 1 frame: the connection ends", mqtt=f"{broker.url}/t") as sinks:
            write(sinks, frames(range(5)) + frames([5], label="x" * 2000) + frames(range(6, 10)))
            assert settled(sinks) == (9, 1, 0, None)
        wait_for(lambda: subscriber.events(1)[-1]["frame"] == 9)
        assert {event["frame"] for event in subscriber.events(1)} == set(range(10)) - {5}
    assert "the connection ends at a message of 2," in caplog.text


def test_a_broker_that_hangs_up_on_everything_costs_no_message(monkeypatch, brief):
    monkeypatch.setattr(mqtt, "_FIRST_PAUSE_S", 0.001)
    monkeypatch.setattr(mqtt, "_LAST_PAUSE_S", 0.001)

    def serve(client, _):
        client.recv(4096)
        client.sendall(ACCEPTED)
        client.recv(4096)
        client.close()

    with Server(serve) as server, falling_short("not taken 3", mqtt=f"mqtt://127.0.0.1:{server.port}/t") as sinks:
        feed(sinks, range(3))
        wait_for(lambda: server.connections > 20)
    assert delivery(sinks)[:3] == (0, 0, 3)


def test_version_5_counts_what_the_broker_forbids(tmp_path):
    (tmp_path / "acl").write_text("topic write t/gate\n")
    with (
        Broker(tmp_path, "allow_anonymous true", f"acl_file {tmp_path}/acl") as broker,
        falling_short("lost 2 frames", mqtt=f"{broker.url}/t/{{camera}}?version=5") as sinks,
    ):
        write(sinks, frames(range(3)) + frames(range(2), "yard"))
        assert settled(sinks) == (3, 2, 0, 'it refused a message on "t/yard": not authorized')


@pytest.mark.parametrize("live", [False, True])
@pytest.mark.parametrize(
    "answer", [None, b"", ACCEPTED, b"HTTP/1.1 400 Bad Request\r\n\r\n" * 9], ids=lambda x: str(x)[:8]
)
def test_a_bad_broker_holds_nothing_up(answer, live, monkeypatch, brief):
    """It refuses, stays silent, falls silent, or speaks something else. Any wait for it would outlast the test."""
    monkeypatch.setattr(connection, "TIMEOUT_S", 3600)
    monkeypatch.setattr(spool, "MAX_BYTES", 120_000)
    with refusing_port() as closed, Server(lambda client, _: client.sendall(answer)) as server:
        url = f"mqtt://127.0.0.1:{closed if answer is None else server.port}/t"
        with falling_short("lost 2,.* frames: its spool.* full.* has not taken", live, mqtt=url) as sinks:
            wait_for(lambda: answer is None or server.connections)
            for start in range(0, 3000, 100):
                feed(sinks, range(start, start + 100))
                sent, lost, waiting, _ = delivery(sinks)
                assert (sent, lost + waiting) == (0, start + 100)
            assert 500 < waiting < 1000 + connection.WINDOW
        sent, lost, kept, _ = delivery(sinks)
        assert (sent, lost + kept) == (0, 3000)
        assert 500 < kept < 1000
        assert delivery(sinks).problem
        wait_for(lambda: "camloom-mqtt" not in {thread.name for thread in threading.enumerate()})


def test_a_silent_broker_is_sent_one_window_and_then_left(monkeypatch, brief):
    monkeypatch.setattr(connection, "TIMEOUT_S", 0.5)
    heard = []

    def serve(client, _):
        client.sendall(ACCEPTED)
        heard.append(b"".join(iter(lambda: client.recv(1 << 16), b"")))

    with Server(serve) as server, falling_short("not taken 1,000", mqtt=f"mqtt://127.0.0.1:{server.port}/t") as sinks:
        feed(sinks, range(1000))
        wait_for(lambda: heard and server.connections > 1)
        assert delivery(sinks) == (0, 0, 1000, "it has not answered for 0.5 s")
    assert heard[0].count(b'"camera"') == connection.WINDOW


@pytest.mark.parametrize(
    ("url", "words"),
    [
        ("me:hunter2@host/t", "not an MQTT URL"),
        ("mqtt://me:hunter2/t", "no host, or a port"),
        ("mqtt://me:12/hunter2@host/t", "as %2F"),
        ("mqtt://me:hunter2@host:70000/t", "from 1 to 65535"),
        ("mqtt://me:hunter2@host", "no topic"),
        ("mqtt://host/a/#", r"no \+ or #"),
        ("mqtt://host/{name}", "no braces"),
        ("mqtt://host/t?qos=2", "use 0 or 1"),
        ("mqtt://host/t?retian=true", 'did you mean "retain"'),
        ("mqtt://host/t?password=hunter2", "is unknown"),
        ("mqtt://host/t?cafile=ca.pem", "no TLS"),
        ("mqtts://host/t?cafile=gone.pem", "does not exist"),
        (f"mqtts://host/t?cafile={__file__}", "use PEM files"),
    ],
)
def test_a_wrong_url(url, words):
    with pytest.raises(CamloomError, match=words) as caught:
        parse(url)
    assert "hunter2" not in str(caught.value)


def test_default_ports_and_ipv6():
    assert [str(parse(url)) for url in ("mqtt://host/t", "MQTTS://[::1]/t")] == ["host:1883", "[::1]:8883"]


def test_what_is_missing_is_named(monkeypatch):
    with pytest.raises(CamloomError, match="no broker; add mqtt"):
        Sinks(make_settings({"mqtt_send": "events"}))
    monkeypatch.delitem(sys.modules, connection.__name__)
    monkeypatch.setitem(sys.modules, "paho.mqtt.client", None)
    with pytest.raises(CamloomError, match=r"install camloom's mqtt extra: .*pip install .*paho-mqtt"):
        Sinks(make_settings({"mqtt": "mqtt://host/t"}))
