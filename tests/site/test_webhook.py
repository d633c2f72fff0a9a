import base64
import hmac
import time

import pytest

from camloom.config import make_settings
from camloom.errors import ArgumentError
from camloom.pipeline.results import ZoneEvent
from camloom.pipeline.sinks import Sinks, spool, webhook
from tests.live import wait_for
from tests.pipeline.outputs import falling_short, frames, started, write
from tests.site.scenes import Receiver


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(webhook, "FIRST_PAUSE_S", 0.01)
    monkeypatch.setattr(spool, "FLUSH_S", 0.3)


def feed(sinks, numbers):
    """A batch for each. Only the even ones have an event."""
    for frame in frames(numbers):
        frame.events = [ZoneEvent("enter", "door", 1, 0, "car")] * (frame.frame % 2 == 0)
        frame.data = {"a": 1, "events": ["a probe's own"]}
        write(sinks, [frame])


def numbers(receiver):
    return [frame["frame"] for frame in receiver.frames]


@pytest.mark.parametrize(("secret", "key"), [("s3cret", b"s3cret"), ("whsec_AAECAw==", bytes(range(4)))])
def test_frames_with_events_arrive_signed_and_in_order(secret, key):
    with Receiver().start() as receiver:
        url = receiver.url.replace("//", "//me:p%40ss@") + "?k=é"
        with started(webhook=url, webhook_secret=secret) as sinks:
            feed(sinks, range(100))
    assert numbers(receiver) == list(range(0, 100, 2))
    for path, headers, body in receiver.requests:
        signed = f"{headers['webhook-id']}.{headers['webhook-timestamp']}.".encode() + body
        assert headers["webhook-signature"] == f"v1,{base64.b64encode(hmac.digest(key, signed, 'sha256')).decode()}"
        assert (path, headers["Authorization"]) == ("/alerts?k=%C3%A9", "Basic bWU6cEBzcw==")


@pytest.mark.parametrize("status", [401, 404, 429, 500, 503, 307])
def test_a_failure_is_tried_again_under_the_same_id(status):
    with Receiver().start() as elsewhere:
        answers = iter([(status, {"Location": elsewhere.url})] * 3)
        with Receiver(lambda _: next(answers, 200)).start() as receiver, started(webhook=receiver.url) as sinks:
            feed(sinks, range(10))
    assert (numbers(receiver), elsewhere.requests) == ([0, 2, 4, 6, 8], [])
    assert len({headers["webhook-id"] for _, headers, _ in receiver.requests[:4]}) == 1


def test_retry_after_is_heeded():
    times = []
    with (
        Receiver(lambda _: times.append(time.monotonic()) or (200 if times[1:] else (429, {"Retry-After": "1"}))) as to,
        started(webhook=to.start().url) as sinks,
    ):
        feed(sinks, [0])
        wait_for(lambda: to.frames)
    assert times[1] - times[0] >= 1


def test_a_refused_frame_is_counted_as_lost_and_costs_no_other():
    receiver = Receiver(lambda got: 422 if any(x["frame"] == 4 for x in got) else 200)
    with receiver, falling_short("lost 1 frame: it answered 422", webhook=receiver.url) as sinks:
        feed(sinks, range(10))
        receiver.start()
    assert numbers(receiver) == [0, 2, 6, 8]


def test_the_next_run_repeats_the_very_post_that_was_under_way(tmp_path, caplog):
    answers = [500]
    with Receiver(lambda _: answers[0]).start() as receiver:
        settings = {"webhook": receiver.url + "/T0P5ECRET", "state": tmp_path, "live": True}
        for some in (range(6), range(6, 12)):
            with falling_short("has not taken", **settings) as sinks:
                feed(sinks, some)
        answers[0] = 200
        with started(**settings) as sinks:
            wait_for(lambda: len(receiver.frames) == 6)
    assert numbers(receiver) == [0, 2, 4, 6, 8, 10]
    assert len({headers["webhook-id"] for _, headers, _ in receiver.requests}) == 2
    assert "is down: it answered 500" in caplog.text and "T0P5ECRET" not in caplog.text


@pytest.mark.parametrize("url", ["alerts.example/x", "ftp://host/x", "http://", "http://host:port/"])
def test_a_wrong_url_is_refused(url):
    with pytest.raises(ArgumentError, match="webhook is no http or https URL"):
        Sinks(make_settings({"webhook": url}))
