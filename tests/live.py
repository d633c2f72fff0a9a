"""Cameras on loopback, and a way to watch a pipeline that reads them."""

import contextlib
import io
import itertools
import socket
import threading
import time
from collections import defaultdict
from fractions import Fraction

import av
import psutil

from camloom.video.ffmpeg import padded_packet


class TcpCamera:
    """Serves raw H.264 packets in a loop at `fps`, and hangs up after `frames` of them."""

    def __init__(self, packets, fps=50, frames=None):
        self._packets, self._fps, self._frames = packets, fps, frames
        self._server = socket.create_server(("127.0.0.1", 0))
        self._server.settimeout(0.05)
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._serve)
        self.url = f"tcp://127.0.0.1:{self._server.getsockname()[1]}"

    def _serve(self):
        while not self._done.is_set():
            with contextlib.suppress(OSError), self._server.accept()[0] as client:
                client.settimeout(5)
                packets = itertools.islice(itertools.cycle(self._packets), self._frames)
                for packet in paced(packets, self._fps, self._done):
                    client.sendall(packet)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._done.set()
        self._thread.join()
        self._server.close()


@contextlib.contextmanager
def refusing_port():
    """A loopback port that is ours, and on which nothing listens."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield reserved.getsockname()[1]


class Server:
    """Runs `serve(client, done)` in a thread for each connection, and then leaves it open and silent until the end."""

    def __init__(self, serve=lambda client, done: None, scheme="tcp"):
        self.connections = 0
        self._serve, self._done = serve, threading.Event()
        self._server = socket.create_server(("127.0.0.1", 0))
        self._server.settimeout(0.05)
        self._threads = [threading.Thread(target=self._accept)]
        self.port = self._server.getsockname()[1]
        self.url = f"{scheme}://127.0.0.1:{self.port}" + ("" if scheme == "tcp" else "/camera")

    def _accept(self):
        while not self._done.is_set():
            with contextlib.suppress(TimeoutError):
                thread = threading.Thread(target=self._attend, args=(self._server.accept()[0],))
                self.connections += 1
                self._threads[1:] = [*filter(threading.Thread.is_alive, self._threads[1:]), thread]
                thread.start()

    def _attend(self, client):
        with client, contextlib.suppress(OSError):
            client.settimeout(10)
            self._serve(client, self._done)
            client.settimeout(0.05)
            while not self._done.is_set():
                with contextlib.suppress(TimeoutError):
                    if not client.recv(4096):
                        return

    def __enter__(self):
        self._threads[0].start()
        return self

    def __exit__(self, *_):
        self._done.set()
        self._threads[0].join()
        for thread in self._threads:
            thread.join()
        self._server.close()


def paced(items, fps, done):
    start = time.monotonic()
    for index, item in enumerate(items):
        if done.wait(max(start + index / fps - time.monotonic(), 0)):
            return
        yield item


def sending(chunks, fps=50, header=None):
    """For `Server`. With a `header`, it answers an HTTP request first."""

    def serve(client, done):
        if header is not None:
            client.recv(4096)
            client.sendall(header)
        for chunk in paced(chunks() if callable(chunks) else chunks, fps, done):
            client.sendall(chunk)

    return serve


def timed_packet(data, stream, ticks, key):
    packet = padded_packet(data)
    packet.stream, packet.time_base, packet.is_keyframe = stream, Fraction(1, 90_000), key
    packet.pts = packet.dts = ticks
    return packet


def transport_stream(path, start_s=0):
    """A raw H.264 file without B-frames as MPEG-TS at 25 frames/s, in one piece for each frame."""
    out, pieces = io.BytesIO(), []
    with av.open(str(path)) as source, av.open(out, "w", "mpegts", container_options={"flush_packets": "1"}) as muxer:
        stream = muxer.add_stream_from_template(source.streams.video[0])
        for index, packet in enumerate(x for x in source.demux(video=0) if x.size):
            at = out.tell()
            muxer.mux_one(timed_packet(bytes(packet), stream, 90_000 * start_s + 3600 * index, packet.is_keyframe))
            pieces.append(out.getvalue()[at:])
    return pieces


def wait_for(condition, what="the condition", limit_s=60):
    deadline = time.monotonic() + limit_s
    while not (value := condition()):
        assert time.monotonic() < deadline, f"{what() if callable(what) else what}: not reached in {limit_s} s"
        time.sleep(0.02)
    return value


def readers():
    return [child for child in psutil.Process().children() if "camloom.video.reader" in child.cmdline()]


class Running:
    """Iterates over a pipeline in a thread, and keeps each camera's frames. At the end, the accounts must add up."""

    def __init__(self, pipeline):
        self.pipeline, self.frames = pipeline, defaultdict(list)
        self._error = None
        self._thread = threading.Thread(target=self._iterate)

    def _iterate(self):
        try:
            for frame in self.pipeline:
                self.frames[frame.camera].append(frame)
        except Exception as error:
            self._error = error

    def stats(self, name):
        return self.pipeline.stats()[name]

    def until(self, condition):
        wait_for(lambda: self._error or condition(), self.pipeline.stats)
        if self._error:
            raise self._error

    def more(self, count, *names):
        """Wait for so many further frames of each of these cameras, or of all."""
        wanted = {name: len(self.frames[name]) + count for name in names or self.pipeline.stats()}
        self.until(lambda: all(len(self.frames[name]) >= total for name, total in wanted.items()))

    def __enter__(self):
        self.pipeline.__enter__()
        self._thread.start()
        return self

    def __exit__(self, kind, *_):
        self.pipeline.stop()
        self._thread.join()
        self.pipeline.close()
        if kind is None:
            assert self._error is None
            for name, frames in self.frames.items():
                numbers = [frame.frame for frame in frames]
                assert numbers == sorted(set(numbers)), name
            for stats in self.pipeline.stats().values():
                assert stats.received == stats.processed + stats.skipped + stats.dropped
