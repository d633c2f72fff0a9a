"""What a site's work costs on a GPU: recording, dwell zones and SQLite; a swap of the model; and five open consoles."""

import argparse
import asyncio
import multiprocessing
import statistics
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import cycle
from pathlib import Path
from typing import Any

import aiohttp
import av

from benchmarks.common import CLIP, DETECTORS, REGIONS, encoded, hardware, host_loop_ms, rate_of, repeated, wait_until
from camloom import Pipeline
from camloom.diagnose.trial import Consumer
from camloom.web import account_key

CAMERAS = 200
_NANO = DETECTORS["yolox-nano"]


@contextmanager
def running(clip: Path, cameras: int, **settings: Any) -> Iterator[Pipeline]:
    sources = {f"camera{index}": clip for index in range(cameras)}
    with Pipeline(_NANO.path, _NANO.head, cameras=sources, device="cuda", **REGIONS | settings) as pipeline:
        pipeline.wait_compiled()
        consumer = Consumer(pipeline)
        wait_until(lambda: all(camera.processed > 5 for camera in pipeline.stats().values()))
        time.sleep(1)
        yield pipeline
        consumer.finish()


def rate(pipeline: Pipeline, seconds: float) -> float:
    return rate_of(lambda: pipeline.health().totals["processed"], seconds)


def site_settings(folder: Path) -> dict[str, Any]:
    zones = {name: {"points": points, "dwell": 30} for name, points in REGIONS["zones"].items()}
    record = {"to": folder / "clips", "when": "dwell"}
    return {"zones": zones, "record": record, "out": folder / "events.sqlite", "overwrite": True, "state": folder}


def cost(folder: Path, seconds: float) -> None:
    """The cameras are live, since only those have buffers, and offer more than the card can take."""
    plain = {"out": folder / "events.jsonl", "overwrite": True}
    rates: dict[str, list[float]] = {"plain": [], "site": []}
    for name in ("plain", "site"):
        with running(hurried(folder), CAMERAS, loop=True, **plain if name == "plain" else site_settings(folder)) as run:
            rates[name].append(rate(run, seconds))
            stage = run.health().stages["events"]
        print(f"{name}: {rates[name][-1]:,.0f} frames/s; {1e6 * stage.seconds / stage.frames:.1f} µs a frame to write")
    print(f"cost: {1 - sum(rates['site']) / sum(rates['plain']):.1%}", flush=True)


def hurried(folder: Path) -> Path:
    """The clip at twice its pace."""
    if not (target := folder / "hurried.mp4").exists():
        with av.open(str(CLIP)) as source, av.open(str(target), "w") as output:
            stream = output.add_stream_from_template(source.streams.video[0])
            for packet in (packet for packet in source.demux(video=0) if packet.size):
                packet.pts, packet.dts, packet.duration = packet.pts // 2, packet.dts // 2, packet.duration // 2
                packet.stream = stream
                output.mux(packet)
    return target


def soak(folder: Path, seconds: float) -> None:
    with running(CLIP, CAMERAS, loop=True, **site_settings(folder)) as pipeline:
        before = pipeline.health().totals["dropped"]
        for _ in range(6):
            speed, used = rate(pipeline, seconds / 6), pipeline.health().resources
            print(f"{speed:,.0f} frames/s, {used['host_bytes'] / 2**20:,.0f} MiB, GPU {used['gpu_bytes'] / 2**20:,.0f}")
        print(f"dropped {pipeline.health().totals['dropped'] - before}; {pipeline.health().sinks['record']}")
        before, start_s = pipeline.health().totals["dropped"], time.monotonic()
        pipeline.swap_model(DETECTORS["yolov8n"].path, head="yolov8")
        took_s, speed = time.monotonic() - start_s, rate(pipeline, 3)
        print(
            f"swap: {took_s:.1f} s, dropped {pipeline.health().totals['dropped'] - before}, then {speed:,.0f} frames/s"
        )


async def _pages(address: str, key: str) -> None:
    """The requests of four pages that show the grid, and one that shows a close-up."""

    async def ask(pause_s: float, routes: Any) -> None:
        for route in routes:
            async with session.get(f"/api/{route}") as reply:
                while await reply.content.readany():
                    pass
            await asyncio.sleep(pause_s)

    async with aiohttp.ClientSession(address, headers={"Authorization": f"Bearer {key}"}) as session:
        polls = [ask(2 / 3, cycle(("status", "cameras", "history?after=9999"))) for _ in range(5)]
        tiles = [f"thumbnail?name=camera{index}&width=160" for index in range(80)]
        grids = [ask(0.1, cycle(tiles[part::4])) for _ in range(4) for part in range(4)]
        await asyncio.gather(*polls, *grids, ask(0, ["live?name=camera0"]))


def _browse(address: str, key: str) -> None:
    asyncio.run(_pages(address, key))


def pages(folder: Path, seconds: float) -> None:
    clip = repeated(encoded("360p-h264", folder), 10, folder / "long.mp4")
    with running(clip, 1000, serve=0, state=folder, out=folder / "pages.jsonl") as pipeline:
        alone, watched = [], []
        for _ in range(4):
            alone.append(rate(pipeline, seconds))
            browser = multiprocessing.get_context("spawn").Process(
                target=_browse, args=(pipeline.address, account_key())
            )
            browser.start()
            time.sleep(2.5)
            watched.append(rate(pipeline, seconds))
            assert browser.is_alive()
            browser.kill()
            browser.join()
    print("alone", *(f"{x:,.0f}" for x in alone), "watched", *(f"{x:,.0f}" for x in watched))
    print(f"cost: {1 - statistics.mean(watched) / statistics.mean(alone):.1%}")


def main() -> None:
    parts = {part.__name__: part for part in (cost, soak, pages)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--seconds", type=float, default=4)
    arguments = parser.parse_args()
    print(f"{hardware(gpu=True)}, whose loop takes {host_loop_ms():.1f} ms")
    with tempfile.TemporaryDirectory() as name:
        parts[arguments.part](Path(name), arguments.seconds)


if __name__ == "__main__":
    main()
