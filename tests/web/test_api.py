"""The camera API and the metrics, on a real pipeline."""

import functools
import http.server
import threading
from contextlib import ExitStack

import pytest

from tests.live import TcpCamera, refusing_port
from tests.media import write_video
from tests.web.serving import NAMES, running, wait_for


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    with ExitStack() as stack:
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("XDG_STATE_HOME", state := str(tmp_path_factory.mktemp("state")))
            both = stack.enter_context(running(state=state))
        yield both


@pytest.fixture
def client(served):
    pipeline, client = served
    yield client
    for name in list(pipeline.stats()):
        assert client.remove(name).status == 204


@pytest.fixture(scope="module")
def dead():
    with refusing_port() as port:
        yield f"127.0.0.1:{port}"


def test_a_camera_is_added_measured_and_removed(client, packets):
    with TcpCamera(packets) as camera:
        added = client.add(name="gate", source=camera.url, max_fps=100, transport="tcp", timeout="30s")
        assert (added.status, added.json) == (201, {"name": "gate"})
        assert client.add(name="gate", source=camera.url).status == 409
        samples = wait_for(lambda: [x for x in client.get("/api/history").json["samples"] if "latency.p50_s" in x])
        gate, metrics = wait_for(lambda: (x := client.cameras()["gate"])["processed"] and x), client.metrics()
        assert (gate["state"], gate["live"], gate["problem"]) == ("running", True, None)
        assert gate["received"] == sum(gate[key] for key in ("processed", "skipped", "dropped", "in_flight"))
        assert {"time", "processed_per_s", "dropped_per_s", "host_bytes", "inference.frame_s"} <= samples[0].keys()
        assert "pace" not in samples[0]
        assert metrics["camloom_camera_up", "gate"] == metrics["camloom_cameras", "running"] == 1
        assert metrics["camloom_camera_frames_processed_total", "gate"] >= gate["processed"]
        assert metrics["camloom_stage_seconds_count", "inference"] > 0
        assert metrics["camloom_latency_seconds_count",] > 0
        assert metrics["camloom_host_memory_bytes",] > 10e6
        assert client.remove("gate").status == 204
    assert client.remove("gate").status == 404
    assert client.cameras() == {}
    assert client.metrics()["camloom_frames_processed_total",] >= gate["processed"]
    assert client.get("/api/status").json["engine"].startswith("onnxruntime on cpu")


def test_any_name_survives_the_round_trip(client, dead):
    for name in NAMES:
        assert client.add(name=name, source=f"tcp://{dead}").status == 201
    assert list(client.cameras()) == NAMES
    assert [key[1] for key in client.metrics() if key[0] == "camloom_camera_up"] == NAMES


def test_a_camera_that_is_down_is_healthy_and_keeps_its_url_to_itself(client, dead):
    url = f"rtsp://admin:hunter2@{dead}/s3cret-path?pw=hunter2"
    replies = [client.add(name="gate", source=url)]
    wait_for(lambda: client.cameras()["gate"]["problem"])
    assert client.get("/healthz").json == {"ok": True, "faults": []}
    replies += map(client.get, ("/api/cameras", "/api/status", "/metrics"))
    mistakes = [
        {"name": "gate", "source": url},
        {"name": url, "source": "gate"},
        {"name": url, "source": url},
        {"name": "x", "source": url.replace("rtsp://", "")},
        {"name": "x", "source": [url]},
        {"name": "x", "source": url, "transport": url},
        {"name": "x", "source": url, url: 1},
    ]
    refusals = [client.add(**fields) for fields in mistakes]
    assert [reply.status for reply in refusals] == [409] + [400] * 6
    for reply in replies + refusals:
        assert not [secret for secret in (b"hunter2", b"s3cret", dead.encode()) if secret in reply.body]


def test_only_a_network_url_can_be_added(client, clip, dead):
    local = [
        str(clip),
        f"file://{clip}",
        f"FILE://{clip}",
        f"file:{clip}",
        f"concat:{clip}",
        f"{clip.parent}/*",
        "0",
        0,
    ]
    disguised = [f"tcp://{dead}/${{HOME}}", f"tcp://{dead}\n{clip}", f"{clip}#tcp://{dead}", f"http://{clip}", "", None]
    for source in (*local, *disguised, f"rt\u017fp://{dead}", {"source": str(clip)}):
        assert client.add(name="x", source=source).status == 400, source
    assert client.add(name="x", source=f"tcp://{dead}", loop=True).status == 400
    assert client.cameras() == {}


def test_a_playlist_cannot_lead_to_a_local_file(client, tmp_path):
    segment = write_video(tmp_path / "segment.ts")
    for name, place in (("local", f"file://{segment}"), ("remote", segment.name)):
        playlist = f"#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:1.2,\n{place}\n#EXT-X-ENDLIST\n"
        (tmp_path / f"{name}.m3u8").write_text(playlist)
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as files:
        threading.Thread(target=files.serve_forever, args=(0.05,), daemon=True).start()
        for name in ("local", "remote"):
            assert client.add(name=name, source=f"http://127.0.0.1:{files.server_port}/{name}.m3u8").status == 201
        try:
            wait_for(lambda: client.cameras()["remote"]["received"] and client.cameras()["local"]["problem"])
        finally:
            files.shutdown()
    assert client.cameras()["local"]["received"] == 0


def test_bad_requests_get_one_line(client, dead):
    def post(body, kind="application/json"):
        return client.send("POST", "/api/cameras", body, {"Content-Type": kind})

    source = f"tcp://{dead}"
    cases = [
        (client.add(name="x", source=source, max_fsp=1), 400, 'did you mean "max_fps"?'),
        (client.add(name="x", source=source, max_fps=-1), 400, "max_fps is -1; use"),
        (client.add(name="x", source=source, tls={"ca_file": "site.pem"}), 400, "give a fingerprint"),
        (client.add(name="a\nb", source=source), 400, "printable"),
        (client.add(name="x" * 140_000, source=source), 413, "131,072 bytes"),
        (post(iter([b" " * 70_000] * 2)), 413, "131,072 bytes"),
        (post("{}", "text/plain"), 415, "use application/json"),
        *((post(body), 400, "JSON object") for body in (b"{", b"[]", b'{"a":"\xff"}', b'{"a":' + b"[" * 9000)),
        (client.send("PUT", "/api/cameras"), 405, "DELETE, GET"),
        (client.send("DELETE", "/api/cameras"), 400, "?name="),
        (client.get("/api/thumbnail", name="x"), 404, "does not exist"),
        (client.get("/api/thumbnail", name="x", width="wide"), 400, "width is 'wide'"),
        (client.get("/api/history", after="nan"), 400, "after is 'nan'"),
        (client.get("/static/../server.py"), 404, "no such route"),
    ]
    for reply, status, words in cases:
        assert (reply.status, words in reply.json["error"], "\n" in reply.json["error"]) == (status, True, False), reply


def test_churn_leaves_no_label(served, client, dead):
    pipeline, before = served[0], set(client.metrics())
    for turn in range(10):
        names = [f"churn-{turn}-{index}" for index in range(10)]
        for name in names:
            assert client.add(name=name, source=f"tcp://{dead}").status == 201
        assert ("camloom_camera_up", names[0]) in client.metrics()
        for name in names:
            pipeline.remove_camera(name) if turn % 2 else client.remove(name)
    wait_for(lambda: not client.cameras())
    assert {key for key in client.metrics() if len(key) > 1} == {key for key in before if len(key) > 1}
