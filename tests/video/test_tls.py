"""Certificates: every connection is verified, and one that fails carries nothing."""

import re
import select
import socket
from contextlib import ExitStack

import pytest

from camloom import CamloomError, Pipeline
from camloom.config import make_settings, named_sources, read_yaml
from camloom.demo import MODEL
from tests.live import Running, Server, refusing_port, wait_for
from tests.media import write_video
from tests.video.rtsp import PASSWORD, USER, MediaMtx, Publisher, free_ports
from tests.video.sites import Certificate, Site, attempt, moved, playlist


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("tls")


@pytest.fixture(scope="module")
def authority(folder):
    return Certificate(folder, "authority", None)


@pytest.fixture(scope="module")
def own(folder, authority):
    return Certificate(folder, "own", issuer=authority)


@pytest.fixture(scope="module")
def stranger(folder):
    """Self-signed, and for no address, as cameras come."""
    return Certificate(folder, "stranger", None)


@pytest.fixture(scope="module")
def segment(folder):
    return write_video(folder / "a.ts", 10).read_bytes()


@pytest.fixture(scope="module")
def urls(folder, own):
    ports = {name: free_ports()[0] for name in ("rtsps", "rtmps", "hls")}
    _, udp = free_ports()
    settings = {f"{name}Address": f"127.0.0.1:{port}" for name, port in ports.items()}
    for name in ("rtsp", "rtmp", "hls"):
        settings |= {name: True, f"{name}ServerKey": str(own.key), f"{name}ServerCert": str(own.file)}
    settings |= {"rtspEncryption": "optional", "rtmpEncryption": "strict", "hlsEncryption": True}
    settings |= {"srtpAddress": f"127.0.0.1:{udp}", "srtcpAddress": f"127.0.0.1:{udp + 1}"}
    settings |= {"rtspAuthMethods": ["digest"], "hlsAlwaysRemux": True, "hlsSegmentDuration": "200ms"}
    with MediaMtx(folder, ["tcp"], **settings) as server:
        wait_for(lambda: all(f":{port}" in server.log() for port in ports.values()), server.log)
        clip = write_video(folder / "a.h264", 20)
        with Publisher(server, "locked", clip), Publisher(server, "open", clip):
            yield {
                "rtsps": f"rtsps://{USER}:{PASSWORD}@127.0.0.1:{ports['rtsps']}/locked",
                "rtmps": f"rtmps://127.0.0.1:{ports['rtmps']}/open",
                "hls": f"https://{USER}:{PASSWORD}@127.0.0.1:{ports['hls']}/locked/index.m3u8",
            }


@pytest.mark.parametrize("kind", ["rtsps", "rtmps", "hls"])
def test_a_real_server_is_read_only_once_it_is_trusted(kind, urls, authority, own, stranger, monkeypatch):
    with refusing_port() as port:
        monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{port}")
        for tls in (None, {"ca_file": stranger.file}, {"fingerprint": stranger.fingerprint}):
            packets, problem = attempt(urls[kind], 1, tls=tls)
            assert not packets and problem.endswith(f"set tls: {{fingerprint: {own.fingerprint}}}")
        for tls in ({"ca_file": authority.file}, {"fingerprint": own.fingerprint}, {"verify": False}):
            packets, problem = attempt(urls[kind], 12, tls=tls)
            assert (len(packets), problem) == (12, None)


def test_rtsps_says_that_a_password_is_wrong(urls):
    assert "401 Unauthorized" in attempt(urls["rtsps"].replace(PASSWORD, "no"), tls={"verify": False})[1]


def test_a_config_file_with_a_ca_file_beside_it(urls, folder, own, caplog):
    (folder / "p.yaml").write_text(f"""
        model: {MODEL}
        device: cpu
        timeout: 30
        tls: {{ca_file: authority.pem}}
        cameras:
          site: "{urls["rtsps"]}"
          leaf: {{source: "{urls["rtsps"]}", tls: {{ca_file: own.pem}}}}
          system: {{source: "{urls["rtsps"]}", tls: {{}}}}
    """)
    with Running(Pipeline.from_yaml(folder / "p.yaml")) as run:
        run.more(3, "site", "leaf")
        run.until(lambda: run.stats("system").problem)
    assert own.fingerprint in caplog.text and "hunter" not in caplog.text
    assert run.stats("system").received == 0


def test_a_ca_file_travels_with_its_camera_and_without_its_key(tmp_path, own, segment):
    (tmp_path / "both.pem").write_text(own.key.read_text() + own.file.read_text())
    with Site({"/a.ts": segment}, own) as site:
        settings = make_settings({"tls": f"ca_file={tmp_path}/both.pem"})
        (source,) = named_sources([f"{site.url}/a.ts"], defaults=settings).values()
        (tmp_path / "both.pem").unlink()
        assert len(attempt(source)[0]) == 10
    assert "PRIVATE" not in source.tls.authorities


def test_an_authority_vouches_only_for_the_named_host(folder, authority, segment):
    elsewhere = Certificate(folder, "elsewhere", "127.0.0.2", authority)
    with Site({"/a.ts": segment}, elsewhere) as site:
        assert "(IP address mismatch)" in attempt(f"{site.url}/a.ts", tls={"ca_file": authority.file})[1]
        assert not site.requests
        assert len(attempt(f"{site.url}/a.ts", tls={"fingerprint": elsewhere.fingerprint})[0]) == 10


@pytest.mark.parametrize("trust", ["ca_file", "fingerprint"])
def test_no_later_connection_escapes_the_check(trust, authority, own, stranger, segment):
    tls = {"ca_file": authority.file} if trust == "ca_file" else {"fingerprint": own.fingerprint}
    with Site({"/a.ts": segment}, stranger) as false, Site({"/a.ts": segment}) as plain:
        pages = {"/a.ts": segment, "/own.m3u8": playlist("a.ts"), "/own": moved("/a.ts")}
        for name, other in {"false": false, "plain": plain}.items():
            pages |= {f"/{name}": moved(f"{other.url}/a.ts"), f"/{name}.m3u8": playlist(f"{other.url}/a.ts")}
        for suffix in ("", ".m3u8"):
            with Site(pages, own) as site, Site(pages) as unencrypted, Site(pages, own, stranger) as swapped:
                assert len(attempt(f"{site.url}/own{suffix}", tls=tls)[0]) == 10
                for url in (f"{site.url}/false", f"{unencrypted.url}/false", f"{swapped.url}/own"):
                    assert stranger.fingerprint in attempt(url + suffix, tls=tls)[1]
                assert "without TLS" in attempt(f"{site.url}/plain{suffix}", tls=tls)[1]
            assert len(swapped.requests) == 1
    assert not false.requests and not plain.requests


def rtsps_server(certificate, heard, answer):
    def serve(client, _):
        with certificate.context.wrap_socket(client.dup(), server_side=True) as secure:
            while data := secure.recv(4096):
                heard.append(data)
                secure.sendall(b"RTSP/1.0 %s\r\n%s\r\n\r\n" % (answer.encode(), re.search(rb"CSeq: \d+", data)[0]))

    return Server(serve, "rtsps")


def test_an_rtsps_redirect_is_verified_and_takes_no_password_along(urls, own, stranger):
    tls, heard = {"fingerprint": own.fingerprint}, {"false": [], "asking": [], "first": []}

    def through(url):
        with rtsps_server(own, heard["first"], f"302 Moved\r\nLocation: {url}") as first:
            found = attempt(first.url.replace("//", "//me:hunter2@"), 3, tls=tls)
        assert heard["first"][-1].startswith(f"OPTIONS {first.url} ".encode())
        return found

    with (
        rtsps_server(stranger, heard["false"], "200 OK") as false,
        rtsps_server(own, heard["asking"], '401 No\r\nWWW-Authenticate: Basic realm="a"') as asking,
        Server(scheme="rtsp") as plain,
    ):
        assert len(through(re.sub(r"//.*@", "//", urls["rtsps"]).replace("locked", "open"))[0]) == 3
        assert stranger.fingerprint in through(false.url)[1]
        assert "without TLS" in through(plain.url)[1]
        assert "401" in through(asking.url)[1]
    assert not heard["false"] and not plain.connections
    assert heard["asking"] and b"Authorization" not in b"".join(heard["asking"])


def test_https_is_verified_through_a_proxy(own, stranger, segment, monkeypatch):
    def tunnel(client, done):
        assert client.recv(4096).startswith(b"CONNECT 127.0.0.1:%d " % site.server_port)
        with socket.create_connection(site.server_address) as server:
            client.sendall(b"HTTP/1.0 200 OK\r\n\r\n")
            while not done.is_set():
                for ready in select.select([client, server], [], [], 0.05)[0]:
                    if not (data := ready.recv(1 << 16)):
                        raise ConnectionError
                    (client if ready is server else server).sendall(data)

    with ExitStack() as stack:
        site, proxy = stack.enter_context(Site({"/a.ts": segment}, own)), stack.enter_context(Server(tunnel))
        monkeypatch.setenv("https_proxy", f"http://127.0.0.1:{proxy.port}")
        monkeypatch.setenv("no_proxy", "")
        assert len(attempt(f"{site.url}/a.ts", tls={"fingerprint": own.fingerprint})[0]) == 10
        assert own.fingerprint in attempt(f"{site.url}/a.ts", tls={"fingerprint": stranger.fingerprint})[1]
    assert proxy.connections >= 2


def test_a_fingerprint_is_taken_as_tools_print_it():
    for text in ("ab" * 32, "sha256 Fingerprint=" + ":".join(["AB"] * 32), "SHA256:" + "AB" * 32):
        assert make_settings({"tls": {"fingerprint": text}}).tls.fingerprint == "ab" * 32


@pytest.mark.parametrize(
    ("tls", "message"),
    [
        ("{cafile: a.pem}", 'did you mean "ca_file"'),
        ("{ca_file: gone.pem}", r'gone.pem" cannot be read \(No such file'),
        ("{ca_file: p.yaml}", "is not a certificate"),
        ("{fingerprint: 'ab:cd'}", "64 hexadecimal digits"),
        ("{verify: maybe}", "use true or false"),
        ("{verify: false, ca_file: a.pem}", "keep one"),
        ("true", "give it ca_file, fingerprint or verify: false"),
    ],
)
def test_a_wrong_setting_is_named(tls, message, tmp_path):
    (tmp_path / "p.yaml").write_text(f"cameras:\n  a: {{source: 'rtsps://a.example', tls: {tls}}}")
    with pytest.raises(CamloomError, match=f'line 2: camera "a": tls.*{message}'):
        read_yaml(tmp_path / "p.yaml")
