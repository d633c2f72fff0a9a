"""HTTP cameras: snapshots, the MJPEG of small boards, HLS, logins and keys."""

import base64
import gzip
import hashlib
import itertools
import shutil
import socket
import subprocess
from urllib.request import parse_http_list, parse_keqv_list

import av
import numpy as np
import psutil
import pytest

from tests import needs
from tests.live import Running, Server, readers, sending, wait_for
from tests.media import assert_shows, packets_of, spot_pipeline, write_video
from tests.needs import DEVICES
from tests.video.sites import Site, attempt, moved, playlist

MULTIPART = b"HTTP/1.1 200 OK\r\nContent-Type: multipart/x-mixed-replace; boundary=edge\r\n"
PART = b"Content-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n%s\r\n--edge\r\n"


@pytest.fixture(scope="module")
def jpegs(tmp_path_factory):
    return packets_of(write_video(tmp_path_factory.mktemp("http") / "a.mjpeg", 8, codec="mjpeg", pix_fmt="yuvj420p"))


@pytest.fixture(scope="module")
def segment(tmp_path_factory):
    return write_video(tmp_path_factory.mktemp("http") / "a.ts", 10).read_bytes()


@pytest.mark.parametrize("device", DEVICES)
def test_a_snapshot_address_is_a_live_camera_whose_key_shows_nowhere(device, jpegs, tmp_path, caplog):
    pictures, key = itertools.cycle(jpegs), "Zk3vQ9xT7bLw2RfH"
    with Site({f"/{key}": lambda _: (200, {"Content-Type": "image/jpeg"}, next(pictures))}) as site:
        cameras, name = [f"{site.url}/{key}", f"{site.url}/gone?t={key}"], site.url.removeprefix("http://")
        with Running(spot_pipeline(device, cameras=cameras, max_fps=40, timeout=30, out=tmp_path / "out")) as run:
            run.more(12, name)
            run.until(lambda: run.stats(f"{name}-2").problem == "Server returned 404 Not Found")
    stats, frames = run.stats(name), run.frames[name]
    assert (stats.live, stats.reconnects, stats.errors, stats.video) == (True, 0, 0, "mjpeg 320x240")
    for frame in frames:
        assert_shows(frame, frame.frame % 8)
        assert frame.pts_s >= frame.frame / 40 - 1e-4
    assert key not in caplog.text + repr(run.pipeline.stats()) + (tmp_path / "out").read_text()


@pytest.mark.parametrize("form", ["headers first", "headers run on", "picture first", "no parts"])
def test_mjpeg_that_begins_without_a_boundary(form, jpegs):
    parts = b"".join(PART % (len(jpeg), jpeg) for jpeg in jpegs)
    answer = {
        "headers first": MULTIPART + b"\r\n" + parts,
        "headers run on": MULTIPART + parts,
        "picture first": MULTIPART + b"\r\n" + parts.partition(b"\r\n\r\n")[2],
        "no parts": b"HTTP/1.0 200 OK\r\nContent-Type: video/x-motion-jpeg\r\n\r\n" + b"".join(jpegs),
    }[form]

    def serve(client, done):
        sending([answer], header=b"")(client, done)
        client.shutdown(socket.SHUT_WR)

    with Server(serve, "http") as camera:
        assert attempt(camera.url, 6) == (jpegs[:6], None)
    assert camera.connections == 1


def test_a_password_with_reserved_characters_goes_to_its_own_host_only(jpegs, monkeypatch):
    login = "Basic " + base64.b64encode(b"admin:p#a/s?s [w]%").decode()

    def locked(request):
        is_right = request.headers["Authorization"] == login
        return moved(f"{other.url}/a")(request) if is_right else (401, {"WWW-Authenticate": 'Basic realm="a"'}, b"")

    asking = {"/a": lambda _: (401, {"WWW-Authenticate": 'Basic realm="a"'}, b"")}
    with Site(asking) as other, Site({"/a": locked}) as site:
        monkeypatch.setenv("http_proxy", other.url)  # which also catches a call to the host "admin"
        monkeypatch.setenv("no_proxy", "")
        _, problem = attempt(site.url.replace("//", "//admin:p#a/s?s [w]%@") + "/a")
    assert [request.headers["Authorization"] for request in site.requests] == [None, login]
    assert [request.headers["Authorization"] for request in other.requests] == [None]
    assert problem == "Server returned 404 Not Found"  # from the proxy, which was asked only for the other host


@pytest.mark.parametrize(("algorithm", "function"), [("MD5", hashlib.md5), ("SHA-256", hashlib.sha256)])
def test_digest_is_preferred_and_answered(algorithm, function, jpegs):
    def digest(*parts):
        return function(":".join(parts).encode()).hexdigest()

    def locked(request):
        if login := request.headers["Authorization"]:
            x = parse_keqv_list(parse_http_list(login.removeprefix("Digest ")))
            parts = digest("me", "a, b", "p#w"), "n", x["nc"], x["cnonce"], "auth", digest("GET", "/a?b=1")
            if (x["response"], x["opaque"], x["uri"]) == (digest(*parts), "o", "/a?b=1"):
                return 200, {}, jpegs[0]
        offer = f'Basic realm="a", Digest realm="a, b", nonce="n", opaque="o", qop="auth", algorithm={algorithm}'
        return 401, {"WWW-Authenticate": offer}, b""

    with Site({"/a?b=1": locked}) as site:
        assert attempt(site.url.replace("//", "//me:p%23w@") + "/a?b=1", 3, max_fps=1000) == ([jpegs[0]] * 3, None)
        assert len(site.requests) == 4
        assert attempt(site.url.replace("//", "//me:no@") + "/a?b=1") == ([], "Server returned 401 Unauthorized")


def test_hls_with_a_cookie_a_compressed_playlist_and_a_key(segment):
    key = bytes(range(16))
    command = [shutil.which("openssl") or needs.lacking("openssl"), "aes-128-cbc", "-K", key.hex(), "-iv", "0" * 32]
    encrypted = subprocess.run(command, input=segment, capture_output=True, check=True).stdout
    inner = gzip.compress(playlist("0.ts?a=b", head='#EXT-X-KEY:METHOD=AES-128,URI="../key"\r\n'))
    pages = {
        "/live": lambda _: (200, {"Set-Cookie": "a=1"}, b"#EXTM3U\n#EXT-X-STREAM-INF:BANDWIDTH=1\nhigh/a.m3u8\n"),
        "/high/a.m3u8": lambda _: (200, {"Content-Encoding": "gzip"}, inner),
        "/key": lambda request: (200, {}, key if request.headers["Cookie"] == "a=1" else b""),
        "/high/0.ts?a=b": encrypted,
        "/plain.ts": segment,
    }
    with Site(pages) as site:
        packets, problem = attempt(f"{site.url}/live")
        assert (len(packets), problem) == (10, None)
        assert packets == attempt(f"{site.url}/plain.ts")[0]


def test_a_recording_whose_index_comes_last_is_read_by_ranges(tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, (12, 240, 320, 3), np.uint8)
    data = write_video(tmp_path / "a.mp4", [av.VideoFrame.from_ndarray(x, "rgb24") for x in noise]).read_bytes()

    def ranged(request):
        start, _, last = request.headers["Range"].removeprefix("bytes=").partition("-")
        part = data[int(start) : int(last or len(data)) + 1]
        span = f"bytes {start}-{int(start) + len(part) - 1}/{len(data)}"
        return 206, {"Content-Range": span, "Content-Length": len(part)}, part

    with Site({"/a.mp4": ranged}) as site:
        assert attempt(f"{site.url}/a.mp4") == attempt(tmp_path / "a.mp4")
    assert len(site.requests) > 1


def test_the_gateway_serves_no_one_else_and_goes_with_its_camera(jpegs):
    parts = [b"--edge\r\n", *(PART % (len(jpeg), jpeg) for jpeg in jpegs)]
    with (
        Server(sending(parts, 100, MULTIPART + b"\r\n"), "http") as camera,
        Running(spot_pipeline(cameras={"a": camera.url}, timeout=600, keep_open=True)) as run,
    ):
        run.until(lambda: run.frames["a"])
        (reader,) = readers()
        connections = getattr(reader, "net_connections", None) or reader.connections
        (address,) = [x.laddr for x in connections() if x.status == psutil.CONN_LISTEN]
        with socket.create_connection(address, 30) as other:
            other.sendall(b"GET /guess/%s/media HTTP/1.1\r\n\r\n" % base64.urlsafe_b64encode(camera.url.encode()))
            assert other.recv(100) == b""
        run.pipeline.remove_camera("a")
        wait_for(lambda: not reader.is_running() or not connections())
    assert (address.ip, camera.connections) == ("127.0.0.1", 1)
