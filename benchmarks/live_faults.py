"""RTSP cameras of which a third fail: what the others lose, and how soon the failed ones are back.

Needs MediaMTX on PATH or in $CAMLOOM_TEST_MEDIAMTX. Each turn is a healthy spell, an outage and a recovery.
"""

import argparse
import logging
import os
import random
import socket
import tempfile
import threading
import time
from contextlib import ExitStack
from pathlib import Path

from benchmarks.common import hardware
from camloom import Pipeline
from camloom.demo import MODEL, Scene, write_clip
from tests.live import Running, Server
from tests.video.rtsp import MediaMtx, Publisher, program, relay

SIZE = 320, 180
KINDS = ("dead", "hung", "silent", "corrupt", "noise")


class Faults:
    """One camera address for each kind of fault, and a healthy one.

    dead: the server is killed. hung: it accepts and says nothing, and those connections stay mute for good.
    silent: the handshake works, and no media comes. corrupt: each packet has bytes overwritten. noise: none decodes.
    """

    def __init__(self, stack: ExitStack, folder: Path, clip: Path, fps: int) -> None:
        self._on, self._chance = threading.Event(), random.Random(0)
        server = stack.enter_context(MediaMtx(folder))
        self._mortal = stack.enter_context(MediaMtx(folder))
        self._relay = relay(server.port)
        edits = {
            "healthy": lambda data: data,
            "silent": lambda data: b"",
            "corrupt": self._corrupt,
            "noise": lambda data: b"\0\0\0\1\x41" + bytes(self._chance.choices(range(1, 4), k=len(data))),
        }
        self.urls = {"dead": stack.enter_context(Publisher(self._mortal, "open", clip, fps=fps)).url}
        for kind, edit in edits.items():
            publisher = stack.enter_context(Publisher(server, f"open-{kind}", clip, fps=fps))
            publisher.edit = lambda _, data, edit=edit: edit(data) if self._on.is_set() else data
            self.urls[kind] = publisher.url
        self.urls["hung"] = f"rtsp://127.0.0.1:{stack.enter_context(Server(self._hang)).port}/open-healthy"

    def _corrupt(self, data: bytes) -> bytes:
        spoiled = bytearray(data)
        for at in self._chance.choices(range(len(data) // 4, len(data)), k=8):
            spoiled[at] = self._chance.randrange(256)
        return bytes(spoiled)

    def _hang(self, client: socket.socket, _: threading.Event) -> None:
        self._relay(client, self._on)

    def begin(self) -> None:
        self._on.set()
        self._mortal.stop()

    def end(self) -> None:
        self._on.clear()
        self._mortal.start()


def rates(run: Running, names: list[str], seconds: float) -> list[float]:
    start = time.time()
    time.sleep(seconds)
    return [sum(start <= frame.time < start + seconds for frame in run.frames[name]) / seconds for name in names]


def turn(run: Running, faults: Faults, bad: dict[str, str], outage_s: float) -> tuple[float, float]:
    """Prints a line. Returns the worst healthy camera's share of its rate, and the longest way back."""
    good = [name for name in run.pipeline.stats() if name not in bad]
    before = rates(run, good, 10)
    faults.begin()
    during = rates(run, good, outage_s)
    back = time.time()
    faults.end()
    ended = time.time()  # frames that were on their way do not count
    run.until(lambda: all(run.frames[name][-1].time > ended + 0.2 for name in bad))
    waits = dict.fromkeys(KINDS, 0.0)
    for name, kind in bad.items():
        waits[kind] = max(waits[kind], next(x.time for x in run.frames[name] if x.time > ended + 0.2) - back)
    worst = min(now / then for now, then in zip(during, before, strict=True))
    print(
        f"outage of {outage_s:4.1f} s: the others {sum(before):.1f} -> {sum(during):.1f} frames/s, worst {worst:.1%};",
        "back after " + ", ".join(f"{kind} {wait:.1f} s" for kind, wait in waits.items()),
    )
    time.sleep(1)
    return worst, max(waits.values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cameras", type=int, default=15, help="15 or more")
    parser.add_argument("--fps", type=int, default=10, help="also the frames between keyframes")
    parser.add_argument("--outages", type=float, nargs="+", default=[10.1, 12.1, 17.1, 36.5], help="in seconds")
    parser.add_argument("--device", default="cpu")
    arguments = parser.parse_args()
    if not program():
        parser.error("MediaMTX is missing; put it on PATH, or set CAMLOOM_TEST_MEDIAMTX")
    logging.getLogger("camloom").setLevel(logging.ERROR)
    count, fps = arguments.cameras, arguments.fps
    bad = {f"bad {index}": KINDS[index % len(KINDS)] for index in range(count // 3)}
    print(hardware(gpu=arguments.device != "cpu"))
    print(f"{count} H.264 cameras of {SIZE[0]}x{SIZE[1]} at {fps} frames/s, a keyframe each second; {len(bad)} fail")
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        write_clip(Scene(0, *SIZE, fps), folder / "clip.h264", 10 * fps, gop=fps)
        faults = Faults(stack, folder, folder / "clip.h264", fps)
        kinds = bad | {f"good {index}": "healthy" for index in range(count - len(bad))}
        cameras = {name: faults.urls[kind] for name, kind in kinds.items()}
        run = stack.enter_context(Running(Pipeline(MODEL, cameras=cameras, device=arguments.device)))
        run.more(2 * fps)
        shares, waits = zip(*(turn(run, faults, bad, seconds) for seconds in arguments.outages), strict=True)
        others = [stats for name, stats in run.pipeline.stats().items() if name not in bad]
    dropped, reconnects = sum(x.dropped for x in others), sum(x.reconnects for x in others)
    print(f"the others dropped {dropped} frames and reconnected {reconnects} times; load {os.getloadavg()[0]:.1f}")
    print(f"worst share {min(shares):.1%} (the target is 95%); slowest return {max(waits):.1f} s (the target is 6 s)")


if __name__ == "__main__":
    main()
