"""Binding, the guards, health, what requests may cost, and the command."""

import logging
import os
import re
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, closing

import onnx
import pytest

from camloom import CamloomError, Pipeline
from camloom.web import Server
from camloom.web.server import MAX_CONNECTIONS
from tests.live import TcpCamera
from tests.media import spot_model
from tests.web.serving import DOWN, RUNNING, Client, staged, wait_for

BEARER = {"Authorization": "Bearer open-sesame"}
PRIVATE = ["/healthz", "/metrics", "/api/status", "/api/cameras", "/api/history", "/api/thumbnail?name=gate"]


@pytest.mark.parametrize("serve", ["0", ":0", "localhost:0", "127.0.0.1:0"])
def test_the_default_is_loopback(serve):
    with closing(Server(serve, None)) as server:
        assert re.fullmatch(r"http://127\.0\.0\.1:[1-9]\d+", server.address)


def test_ipv6():
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("needs IPv6")
    with closing(Server("[::1]:0", None)) as server:
        assert server.address.startswith("http://[::1]:")


@pytest.mark.parametrize(
    ("serve", "token", "words"),
    [
        *((text, None, "use PORT, HOST:PORT") for text in ("web", "65536", "-1", "::1:80", "http://localhost:80")),
        *((text, None, "no token; set $CAMLOOM_TOKEN") for text in ("0.0.0.0:0", "[::]:0")),
        ("0", "two words", "the token cannot travel"),
    ],
)
def test_a_bad_start_is_one_line(serve, token, words):
    with pytest.raises(CamloomError, match=re.escape(words)):
        Server(serve, token)


def test_a_taken_port_fails_before_the_model_and_is_free_after_close():
    with staged() as (pipeline, client):
        with pytest.raises(CamloomError, match="already in use; use a free port"):
            Pipeline("missing.onnx", serve=client.port)
        with socket.create_connection(("127.0.0.1", client.port)) as silent:
            silent.sendall(b"POST /api/cameras HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n")
            silent.sendall(b"Content-Length: 9\r\n\r\n")
            assert client.get("/healthz").status == 200
            start = time.monotonic()
            pipeline.server.close()
            assert time.monotonic() - start < 5  # the body would be awaited for 10 s
        Server(str(client.port), None).close()


def test_a_missing_extra_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "aiohttp.web", None)
    with pytest.raises(CamloomError, match=r"install camloom's serve extra: .*pip install .*aiohttp"):
        Server("0", None)


def test_everything_but_the_page_needs_the_token(monkeypatch, caplog):
    caplog.set_level(logging.DEBUG)
    monkeypatch.setenv("CAMLOOM_TOKEN", "open-sesame\n")
    with staged({"gate": RUNNING}, "0.0.0.0:0") as (pipeline, client):
        for path in PRIVATE:
            assert client.get(path, BEARER).status == 200
            for wrong in ("", "Bearer", "Bearer open", "Bearer open-sesame2", "Basic open-sesame", "Bearer \xe9"):
                assert client.get(path, {"Authorization": wrong}).status == 401
        assert client.get("/metrics", token="open-sesame").headers["WWW-Authenticate"] == "Bearer"
        assert client.add(name="x").status == client.remove("gate").status == 401
        assert client.get("/").status == client.get("/static/main.js").status == 200
        assert client.get("/metrics", {"Authorization": "Bearer open-sesame\x01"}).status == 400
        assert "gate" in pipeline.states
    assert client.address in caplog.text
    assert "sesame" not in caplog.text


@pytest.mark.parametrize("serve", ["0", "0.0.0.0:0"])
def test_foreign_hosts_are_refused(serve, monkeypatch):
    monkeypatch.setenv("CAMLOOM_HOSTS", "wall.example, Other.example")
    with staged(serve=serve, token="open-sesame") as (_, client):
        for host in ("localhost:1", "LOCALHOST", "[::1]:80", "127.0.0.1", "wall.example:443", "other.example"):
            assert client.get("/metrics", {"Host": host, **BEARER}).status == 200, host
        for host in ("evil.example", "localhost.evil.example", "127.0.0.1.evil.example:80", "localhost@evil.example"):
            assert client.get("/", {"Host": host, **BEARER}).status == 403, host
        assert client.get("/", {"Host": "192.0.2.1:80"}).status == (403 if serve == "0" else 200)


def test_other_sites_are_refused_but_may_link_to_the_page():
    with staged({"gate": RUNNING}) as (_, client):
        origins = [{"Origin": origin} for origin in ("http://evil.example", "null", "http://127.0.0.1:1")]
        link = {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}
        for headers in (*origins, {"Sec-Fetch-Site": "same-site"}, link):
            replies = [client.add(headers, name="x"), client.remove("gate", headers)]
            assert {reply.status for reply in replies + [client.get(path, headers) for path in PRIVATE]} == {403}
        assert client.get("/", link | {"Sec-Fetch-Dest": "iframe"}).status == 403
        policy = client.get("/", link).headers["Content-Security-Policy"]
        assert "default-src 'none'" in policy
        assert "unsafe" not in policy
        assert client.get("/", link).status == 200
        assert client.remove("gate", {"Origin": client.address, "Sec-Fetch-Site": "same-origin"}).status == 204


def test_only_faults_fail_the_health_check():
    with staged({"gate": DOWN}) as (pipeline, client):
        pipeline.warnings = ["slower"]
        assert client.get("/healthz").status == 200
        pipeline.faults = ["it hangs"]
        reply = wait_for(lambda: (x := client.get("/healthz")).status == 503 and x)
        assert reply.json == {"ok": False, "faults": ["it hangs"]}
        assert client.metrics()["camloom_faults",] == client.metrics()["camloom_warnings",] == 1


def test_histograms_are_cumulative_and_short():
    with staged() as (pipeline, client):
        times = [0.00001, 0.003, 0.003, 0.2, 500]
        pipeline.timer.count(times)
        metrics = client.metrics()
    for name in ("camloom_stage_seconds", "camloom_latency_seconds"):
        buckets = {float(key[1]): value for key, value in metrics.items() if key[0] == f"{name}_bucket"}
        assert 5 < len(buckets) <= 12
        assert buckets == {bound: sum(each <= bound for each in times) for bound in buckets}
    assert metrics["camloom_stage_seconds_sum", 'probe:<b>"x"'] == pytest.approx(sum(times))


def test_history_gives_only_what_is_new():
    with staged() as (pipeline, client):
        pipeline.samples = [{"uptime_s": second + 0.1, "pace": 1} for second in range(4)]
        assert client.get("/api/history", after=2.1).json == {"samples": [{"uptime_s": 3.1}]}
        assert len(client.get("/api/history", span="whole").json["samples"]) == 2


def test_viewers_share_readings_and_a_flood_gets_a_tenth_of_a_core():
    with staged({f"camera-{index}": RUNNING for index in range(1024)}) as (pipeline, client):
        clock, start = time.pthread_getcpuclockid(pipeline.server._thread.ident), time.monotonic()
        before, readings = time.clock_gettime(clock), pipeline.readings
        while (elapsed := time.monotonic() - start) < 3:
            assert client.get("/metrics").status == client.get("/api/cameras").status == 200
        assert pipeline.readings - readings <= elapsed + 1
        assert time.clock_gettime(clock) - before < 0.1 * elapsed + 0.25 + 0.15  # the share, the burst, one request


def test_silent_connections_give_way():
    with staged() as (_, client), ExitStack() as stack:
        silent = []
        for index in range(MAX_CONNECTIONS + 20):
            silent.append(stack.enter_context(socket.create_connection(("127.0.0.1", client.port), 30)))
            if index % 20 == 0:
                assert client.get("/healthz").status == 200
        assert client.get("/healthz").status == 200
        assert silent[0].recv(1) == b""


def test_the_flag(tmp_path, packets):
    onnx.save(spot_model(), tmp_path / "spot.onnx")
    flags = ["--model", tmp_path / "spot.onnx", "--head", "yolov5", "--device", "cpu", "--serve", "0"]
    options = {"stderr": subprocess.PIPE, "text": True, "env": os.environ | {"CAMLOOM_TOKEN": "open-sesame"}}
    with (
        TcpCamera(packets) as camera,
        subprocess.Popen([sys.executable, "-m", "camloom", "run", camera.url, *flags], **options) as process,
    ):
        try:
            client = Client(next(x[1] for line in process.stderr if (x := re.search(r"is at (http://[\d.:]+)", line))))
            assert client.get("/api/status").status == 401
            wait_for(lambda: client.get("/api/status", BEARER).json["totals"]["processed"])
        finally:
            process.terminate()
        assert "Traceback" not in process.stderr.read()
    assert process.returncode == 0


def test_the_package_imports_without_aiohttp():
    code = "import sys; sys.modules['aiohttp'] = None; import camloom.web; camloom.web.Server('0')"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "serve needs the package aiohttp" in done.stderr
