"""The CPU time of the server's thread while Chromium shows the dashboard, and of writing the metrics."""

import statistics
import threading
import time
import timeit
from contextlib import closing

from playwright.sync_api import Page, sync_playwright

from benchmarks.common import hardware
from camloom import Pipeline, demo
from camloom.diagnose.simulation import Simulation, footage_of
from camloom.diagnose.trial import Consumer
from camloom.web import account_key
from camloom.web.metrics import exposition
from tests.web.serving import chromium


def server_share(page: Page, seconds: float = 20) -> float:
    (thread,) = (thread for thread in threading.enumerate() if thread.name == "camloom-web")
    clock = time.pthread_getcpuclockid(thread.ident)
    start, used = time.monotonic(), time.clock_gettime(clock)
    page.wait_for_timeout(1000 * seconds)
    return (time.clock_gettime(clock) - used) / (time.monotonic() - start)


def metrics_ms(pipeline: Pipeline, cameras: int) -> float:
    stats = dict.fromkeys((f"camera{index}" for index in range(cameras)), pipeline.stats()["camera0"])
    health, engine = pipeline.health(), str(pipeline.engine)
    times = timeit.repeat(lambda: exposition(health, stats, engine), timer=time.thread_time, number=1, repeat=51)
    return 1000 * statistics.median(times)


def measure(page: Page, cameras: int, fps: float) -> None:
    with (
        closing(Simulation(footage_of([], fps))) as simulation,
        Pipeline(demo.MODEL, device="cpu", serve=0, keep_open=True, timeout=30) as pipeline,
    ):
        consumer = Consumer(pipeline)
        for index in range(cameras):
            pipeline.add_camera(f"camera{index}", simulation.url)
        page.goto(f"{pipeline.address}/#token={account_key()}")
        page.get_by_text(f"{cameras} cameras running").first.wait_for(timeout=120_000)
        page.wait_for_timeout(5000)
        print(f"{cameras} cameras at {fps} frames/s:", *(f"{server_share(page):.1%}" for _ in range(3)), "of a core")
        page.goto("about:blank")
        print(f"  metrics for 1,024 cameras: {metrics_ms(pipeline, 1024):.1f} ms", flush=True)
        consumer.finish()


def main() -> None:
    print(hardware(gpu=False))
    with sync_playwright() as driver:
        page = chromium(driver).new_page(viewport={"width": 1920, "height": 1080})
        for cameras, fps in ((12, 5), (300, 0.4)):
            measure(page, cameras, fps)


if __name__ == "__main__":
    main()
