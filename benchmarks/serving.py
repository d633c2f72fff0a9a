"""The CPU time of the server's thread while Chromium shows the dashboard, and of writing the metrics.

Then how soon a page with 1,000 cameras answers.
"""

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
from tests.web.serving import DOWN, RUNNING, chromium, staged

_OBSERVE = """() => {
  globalThis.took = new Map();
  const note = ({ interactionId: id, duration }) => id && took.set(id, Math.max(took.get(id) ?? 0, duration));
  new PerformanceObserver((list) => list.getEntries().forEach(note)).observe({ type: "event", durationThreshold: 16 });
}"""


def server_share(page: Page, seconds: float = 10) -> float:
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


def answers(page: Page) -> None:
    """The browser's own Event Timing: from an input to the next picture on the screen, in steps of 8 ms."""
    with staged({f"camera{index}": DOWN if index % 100 == 7 else RUNNING for index in range(1000)}) as (_, client):
        page.goto(client.link)
        page.get_by_text("990 of 1,000").first.wait_for()
        page.evaluate(_OBSERVE)
        for turn in range(8):
            page.get_by_placeholder("Find a camera").click()
            for key in (*f"a{turn + 1}5", *["Backspace"] * 3):
                page.keyboard.press(key)
                page.wait_for_timeout(300)
            for target in ("#troubled button >> nth=0", "#closeup .close", "#add", "#camera .close"):
                page.locator(target).click()
                page.wait_for_timeout(300)
        times = sorted(page.evaluate("[...took.values()]"))
        times[:0] = [16] * (88 - len(times))  # the quicker ones are not reported
    print(f"1,000 cameras, 88 keys and clicks: median {times[44]} ms, 95% {times[83]} ms, longest {times[-1]} ms")


def main() -> None:
    print(hardware(gpu=False))
    with sync_playwright() as driver:
        page = chromium(driver).new_page(viewport={"width": 1920, "height": 1080})
        answers(page)
        for cameras, fps in ((12, 5), (300, 0.4)):
            measure(page, cameras, fps)


if __name__ == "__main__":
    main()
