"""A real RTSP server on loopback, cameras that publish to it, and a relay that misbehaves in front of it."""

import contextlib
import itertools
import json
import os
import re
import select
import shutil
import socket
import subprocess
import threading

import av

from tests import needs
from tests.live import paced, timed_packet, wait_for

USER, PASSWORD = "viewer", "hunter2@#&!"  # MediaMTX allows no colon or slash in one


def program():
    return os.environ.get("CAMLOOM_TEST_MEDIAMTX") or shutil.which("mediamtx")


def free_ports():
    """One for TCP, and an even one for UDP whose successor is free too."""
    while True:
        with socket.socket() as tcp, socket.socket(type=socket.SOCK_DGRAM) as rtp, contextlib.suppress(OSError):
            tcp.bind(("127.0.0.1", 0))
            port = tcp.getsockname()[1]
            rtp.bind(("127.0.0.1", port & ~1))
            with socket.socket(type=socket.SOCK_DGRAM) as rtcp:
                rtcp.bind(("127.0.0.1", port | 1))
                return port, port & ~1


class MediaMtx:
    """Paths that begin with "open" need no password. It can be stopped and started again on the same ports."""

    def __init__(self, folder, transports=("tcp", "udp"), **settings):
        self._program = program() or needs.lacking("MediaMTX (put it on PATH, or set CAMLOOM_TEST_MEDIAMTX)")
        self.port, udp = free_ports()
        self.transports, self._folder = transports, folder / f"mediamtx-{self.port}"
        self._folder.mkdir()
        anyone = [{"action": "publish"}, {"action": "read", "path": "~^open"}]
        config = dict.fromkeys(("api", "metrics", "pprof", "playback", "rtmp", "hls", "webrtc", "srt"), False) | {
            "rtspTransports": list(transports),
            "rtspAddress": f"127.0.0.1:{self.port}",
            "rtpAddress": f"127.0.0.1:{udp}",
            "rtcpAddress": f"127.0.0.1:{udp + 1}",
            "readTimeout": "10m",
            "authInternalUsers": [
                {"user": "any", "permissions": anyone},
                {"user": USER, "pass": PASSWORD, "permissions": [{"action": "read"}]},
            ],
            "paths": {"all_others": {}},
        }
        (self._folder / "config.yml").write_text(json.dumps(config | settings))

    def url(self, path):
        return f"rtsp://127.0.0.1:{self.port}/{path}"

    def log(self):
        return (self._folder / "log").read_text()

    def start(self):
        with (self._folder / "log").open("w") as log:
            self.process = subprocess.Popen([self._program, "config.yml"], cwd=self._folder, stdout=log, stderr=log)
        wait_for(lambda: f"127.0.0.1:{self.port}" in self.log() or self.process.poll() is not None, self.log)
        assert self.process.poll() is None, self.log()

    def stop(self):
        self.process.kill()
        self.process.wait()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()


class Publisher:
    """Plays raw H.264 or H.265 files without B-frames in a loop, and goes on whenever the server is back.

    `edit(index, data)` may change or withhold a packet, and `ticks(index)` is its time at 90 kHz.
    """

    def __init__(self, server, path, *files, fps=50, edit=lambda index, data: data, ticks=None):
        self.url, self.edit, self._file, self._fps = server.url(path), edit, files[0], fps
        self._transport, self._ticks = server.transports[0], ticks or (lambda index: round(index * 90_000 / fps))
        self._packets = []
        for file in files:
            with av.open(str(file)) as source:
                self._packets += [(bytes(x), x.is_keyframe) for x in source.demux(video=0) if x.size]
        self._done, self._announced = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._run)

    def _run(self):
        while not self._done.wait(0.02):
            with contextlib.suppress(av.FFmpegError, OSError):
                self._publish()

    def _publish(self):
        options = {"rtsp_transport": self._transport, "timeout": "5000000"}
        with av.open(str(self._file)) as source, av.open(self.url, "w", "rtsp", container_options=options) as out:
            stream = out.add_stream_from_template(source.streams.video[0])
            out.start_encoding()
            self._announced.set()
            for index, (data, key) in paced(enumerate(itertools.cycle(self._packets)), self._fps, self._done):
                if data := self.edit(index, data):
                    out.mux_one(timed_packet(data, stream, self._ticks(index), key))

    def __enter__(self):
        self._thread.start()
        if not self._announced.wait(60):
            self.__exit__()
            raise TimeoutError(f"{self.url} cannot be published")
        return self

    def __exit__(self, *_):
        self._done.set()
        self._thread.join()


def relay(port, refuse=None):
    """For `Server`: passes RTSP's connection on to a server.

    `refuse` is the status for a request for TCP. Without it, UDP is agreed on but never arrives, as behind a
    firewall: the server is told the ports of sockets that nobody reads.
    """

    def serve(client, done):
        with contextlib.ExitStack() as stack:
            server = stack.enter_context(socket.create_connection(("127.0.0.1", port)))
            _, hole = free_ports()
            for number in (hole, hole + 1):
                stack.enter_context(socket.socket(type=socket.SOCK_DGRAM)).bind(("127.0.0.1", number))
            while not done.is_set():
                for ready in select.select([client, server], [], [], 0.05)[0]:
                    if not (data := ready.recv(1 << 16)):
                        raise ConnectionError
                    if ready is server:
                        client.sendall(data)
                    elif refuse and b"RTP/AVP/TCP" in data:
                        client.sendall(b"RTSP/1.0 %d No\r\n%s\r\n\r\n" % (refuse, re.search(rb"CSeq: \d+", data)[0]))
                    elif refuse:
                        server.sendall(data)
                    else:
                        server.sendall(re.sub(rb"client_port=[\d-]+", b"client_port=%d-%d" % (hole, hole + 1), data))

    return serve
