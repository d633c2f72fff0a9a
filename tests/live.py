"""A camera on loopback."""

import contextlib
import itertools
import socket
import threading
import time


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
                start = time.monotonic()
                for index, packet in enumerate(itertools.islice(itertools.cycle(self._packets), self._frames)):
                    if self._done.wait(max(start + index / self._fps - time.monotonic(), 0)):
                        return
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
