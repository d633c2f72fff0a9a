"""The page, in headless Chromium."""

import re
from concurrent.futures import Future
from dataclasses import replace

import pytest

from camloom.pipeline.sinks.delivery import Delivery
from camloom.web import account_key
from tests.web.browsing import browser, expect, page, until
from tests.web.serving import DOWN, NAMES, RUNNING, staged

__all__ = ["browser", "page"]
GREEN = "canvas => canvas.getContext('2d').getImageData(canvas.width / 2, canvas.height / 2, 1, 1).data[1] > 180"


def test_the_page_shows_cameras_figures_and_trouble_as_text(page):
    cameras = dict.fromkeys(NAMES, RUNNING) | {"gate": replace(DOWN, problem="<u>refused</u>")}
    with staged(cameras) as (pipeline, client):
        sample = {"processed_per_s": 1234, "dropped_per_s": 0, "host_bytes": 2e9, 'probe:<b>"x".frame_s': 0.002}
        pipeline.samples = [{"uptime_s": second + 1, **sample} for second in range(99)]
        asked = []
        page.on("request", lambda request: asked.append(request.url))
        page.goto(client.link)
        expect(page.locator("h1")).to_have_text("6 of 7 cameras running")
        expect(page.locator(".tile .name")).to_have_text(list(cameras))
        expect(page.locator(".tile[data-mood=bad] small")).to_have_text("<u>refused</u>")
        expect(page.locator(".figure")).to_have_text(
            ["1,234 frames/s", "\u2013 no live frames", "2 ms a frame", "2 GB"]
        )
        expect(page.locator("#stages li span")).to_have_text('probe:<b>"x"')
        expect(page.locator("#engine")).to_contain_text("<i>staged</i>")
        for canvas in page.locator(".tile[data-mood=good] canvas").all():
            until(page, lambda canvas=canvas: canvas.evaluate(GREEN))
        assert "gate" not in pipeline.snapshots

        page.get_by_text("Whole run").click()
        page.locator(".tile").first.click()
        expect(page.locator("#closeup h2")).to_have_text(NAMES[0])
        pipeline.faults, pipeline.warnings = ["<u>hangs</u>"], ["slower"]
        pipeline.remove_camera(NAMES[0])
        expect(page.locator("#notices p")).to_have_text(["<u>hangs</u>", "slower"])
        expect(page.locator("h1")).to_have_text("Frames have stopped")
        expect(page.locator("#closeup")).to_be_hidden()
        expect(page.locator(".tile")).to_have_count(6)
        assert any("span=whole" in url for url in asked)
        assert all(url.startswith(client.address) for url in asked)

    expect(page.locator("h1")).to_have_text("No answer from the server")
    expect(page.locator("#lost")).to_be_visible()
    with staged({"gate": RUNNING}, str(client.port)):
        expect(page.locator("h1")).to_have_text("1 camera running")
        expect(page.locator("#lost")).to_be_hidden()


def test_counts_and_sinks_are_shown_as_text(page):
    counts = {"<u>hall</u>": {"inside": 2, "entered": 1207, "left": 1205}}
    counts |= {name: {"in": 5, "out": 3} for name in ("door", "__proto__", "back")}
    with staged({"gate": replace(RUNNING, counts=counts), "yard": RUNNING}) as (pipeline, client):
        pipeline.sinks = {"mqtt": Delivery(1000, 0, 0, None)}
        page.goto(client.link)
        lines = ["door 5 in 3 out", "__proto__ 5 in 3 out"]
        expect(page.locator(".tile .tallies > span")).to_have_text(["<u>hall</u> 2 inside", *lines, "+1"])
        expect(page.locator("#sinks")).to_have_text("mqtt: 1,000 sent")
        expect(page.locator("body")).to_have_attribute("data-mood", "good")

        page.locator(".tile").first.click()
        pipeline.states["gate"] = replace(RUNNING, counts=counts | {"back": {"in": 6, "out": 3}})
        pipeline.sinks = {"mqtt": Delivery(1000, 7, 30, "<u>refused</u>")}
        whole = ["<u>hall</u> 2 inside 1,207 entered 1,205 left", *lines, "back 6 in 3 out"]
        expect(page.locator("#closeup .tallies > span")).to_have_text(whole)
        expect(page.locator("#sinks")).to_have_text("mqtt: 1,000 sent, 30 waiting, 7 lost")
        expect(page.locator("#notices p")).to_have_text("the sink mqtt is failing: <u>refused</u>")
        expect(page.locator("body")).to_have_attribute("data-mood", "warn")


def test_only_what_can_be_seen_is_fetched(page):
    cameras = {f"camera-{index}": RUNNING for index in range(300)} | {"gate": DOWN}
    with staged(cameras) as (pipeline, client):
        page.goto(client.link)
        expect(page.locator("#troubled button")).to_have_text("gateConnection refused")
        expect(page.locator(".tile[data-mood=bad]")).to_be_in_viewport()
        page.get_by_placeholder("Find a camera").fill("camera-299")
        until(page, lambda: pipeline.snapshots[-3:] == ["camera-299"] * 3)

        page.evaluate("Object.defineProperty(document, 'hidden', {value: true})")  # a headless tab is never hidden
        page.wait_for_timeout(1500)
        asked = []
        page.on("request", lambda request: asked.append(request.url))
        page.wait_for_timeout(2500)
        assert asked == []


def test_a_token_is_typed_or_linked_and_stays_out_of_addresses(page):
    with staged({"gate": RUNNING}, token="open+sesame") as (_, client):
        asked = []
        page.on("request", lambda request: asked.append(request.url))
        page.goto(client.address)
        for token, shown in (("wrong", "#rejected"), ("open+sesame", ".tile")):
            page.get_by_label("Key or token").fill(token)
            page.keyboard.press("Enter")
            expect(page.locator(shown)).to_be_visible()
        page.reload()
        expect(page.locator("h1")).to_have_text("1 camera running")
        assert not [url for url in asked if "sesame" in url]

        page.evaluate("localStorage.clear()")
        page.goto("about:blank")
        page.goto(f"{client.address}/#token=open+sesame")
        expect(page.locator("h1")).to_have_text("1 camera running")
        until(page, lambda: page.locator(".tile canvas").evaluate(GREEN))
        assert page.url == f"{client.address}/"


def test_without_the_key_the_page_has_figures_and_asks_for_it(page):
    with staged({"gate": RUNNING}) as (pipeline, client):
        page.goto(client.address)
        expect(page.locator("h1")).to_have_text("1 camera running")
        page.get_by_text("The pictures need the key").click()
        assert pipeline.snapshots == []
        for key in ("wrong", account_key()):
            page.get_by_label("Key or token").fill(key)
            page.keyboard.press("Enter")
            expect(page.locator("#rejected")).to_be_visible(visible=key == "wrong")
        until(page, lambda: page.locator(".tile canvas").evaluate(GREEN))
        expect(page.locator("#unlock")).to_be_hidden()


def test_no_old_picture_passes_for_a_live_one(page):
    with staged({"gate": RUNNING}) as (pipeline, client):
        page.goto(client.link)
        until(page, lambda: page.locator(".tile canvas").evaluate(GREEN))
        page.locator(".tile").click()
        picture, caption = page.locator("#picture"), page.locator("#closeup figcaption")
        expect(picture).to_have_css("filter", "none")
        pipeline.states["gate"] = DOWN
        expect(caption).to_have_text(re.compile(r"reconnectingThe picture is \d+ s old"))
        expect(picture).to_have_css("filter", "grayscale(1)")

        pipeline.states["gate"] = replace(DOWN, id=1)  # another camera takes the name
        until(page, lambda: not picture.evaluate(GREEN))
        assert not page.locator(".tile canvas").evaluate(GREEN)
        page.get_by_role("button", name="Close").click()

        pipeline.states["gate"] = replace(RUNNING, id=2)
        until(page, lambda: page.locator(".tile canvas").evaluate(GREEN))
        page.locator(".tile").click()
        pipeline.snapshot = lambda *_: Future()  # it runs, but no frame comes out
        expect(caption).to_have_text(re.compile(r"^The picture is \d+ s old"))
    expect(page.locator("#closeup").get_by_text("No answer from the server")).to_be_visible()


def test_a_stages_figure_holds_a_stall_of_half_a_minute_ago(page):
    stage = 'probe:<b>"x"'
    with staged() as (pipeline, client):
        times = [(2, 2) if second == 70 else (0.001, 0.025) for second in range(99)]
        pipeline.samples = [
            {"uptime_s": second + 1, f"{stage}.frame_s": frame_s, f"{stage}.busy": busy}
            for second, (frame_s, busy) in enumerate(times)
        ]
        page.goto(client.link)
        expect(page.locator("#stages li b")).to_have_text("2.35 ms")  # 3.475 s for 1,476 frames


@pytest.mark.parametrize("page", [{"viewport": {"width": 390, "height": 800}, "has_touch": True}], indirect=True)
def test_a_thousand_cameras_on_a_phone_keep_their_focus_and_show_their_trouble_first(page):
    name, problem = "north/" * 12 + "gate", "the server refused the password (401)"
    with staged({f"camera-{x}": RUNNING for x in range(999)} | {name: replace(DOWN, problem=problem)}) as (
        staged_,
        client,
    ):
        page.goto(client.link)
        cause = page.locator(".tile[data-mood=bad] small")
        expect(cause).to_be_in_viewport(ratio=1)
        assert cause.evaluate("x => x.scrollHeight <= x.clientHeight && parseFloat(getComputedStyle(x).fontSize) >= 11")
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
        page.locator("#troubled button").focus()
        staged_.states["camera-5"] = DOWN
        expect(page.locator("#troubled button")).to_have_count(2)
        expect(page.locator("#troubled button").last).to_be_focused()
        assert len(set(staged_.snapshots)) < 30
        page.locator("#grid").evaluate("x => (x.scrollTo(0, x.scrollHeight), x.scrollIntoView(false))")
        expect(page.get_by_title("camera-998")).to_be_in_viewport()
        until(page, lambda: "camera-998" in staged_.snapshots)
