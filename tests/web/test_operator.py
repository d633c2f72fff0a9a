"""What an operator does, in Chromium, with a running pipeline and a real RTSP server."""

import re
from urllib.parse import quote

import numpy as np
import pytest
import yaml

from camloom import Detection
from tests.live import wait_for
from tests.site.scenes import colour_pipeline, walk, write_scene
from tests.video.rtsp import PASSWORD, USER, MediaMtx, Publisher, free_ports
from tests.web.browsing import browser, expect, page, until
from tests.web.test_console import served

__all__ = ["browser", "page"]
NAME = "<b>gate</b>"
HAS_RED = """canvas => canvas.getContext('2d').getImageData(0, canvas.height / 2, canvas.width, 1).data
    .some((x, at, all) => at % 4 == 0 && x > 150 && all[at + 1] < 60)"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("operator")
    video = write_scene(folder / "a.h264", walk("red", 40, 240, 25) + walk("red", 240, 40, 25))
    with MediaMtx(folder) as server, Publisher(server, "gate", video, fps=25), Publisher(server, "open", video, fps=25):
        yield server


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def at(page, x, y):
    box = page.locator("#stage").bounding_box()
    return box["x"] + x * box["width"], box["y"] + y * box["height"]


def points_of(client, kind, name, camera=NAME):
    region = client.get("/api/camera", name=camera).json[kind].get(name, {"points": []})
    return [[round(x, 1) for x in point] for point in region["points"]]


def test_a_camera_is_added_drawn_on_looked_back_at_and_there_after_a_restart(page, server, tmp_path):
    record, port = {"to": tmp_path / "clips", "before": 0.3, "after": 0.3}, free_ports()[0]

    def start():
        return served(colour_pipeline(serve=port, keep_open=True, state=tmp_path, record=record))

    with start() as client:
        page.goto(client.link)
        press(page, "Add camera")
        page.locator("#camera").get_by_label("Name").fill(NAME)
        for password, said in (("wrong", "401|Unauthorized|password"), (quote(PASSWORD, ""), "It works: h264 320x240")):
            page.get_by_label("Address").fill(server.url("gate").replace("//", f"//{USER}:{password}@"))
            press(page, "Try the address")
            expect(page.locator("#camera p")).to_have_text(re.compile(said))
        until(page, lambda: page.locator("#camera img").evaluate("x => x.naturalWidth") == 320)
        press(page, "Save")
        expect(page.locator("h1")).to_have_text("1 camera running")
        page.get_by_title(NAME).click()
        until(page, lambda: page.locator("#picture").evaluate(HAS_RED))

        press(page, "Lines and zones")
        press(page, "New line")
        page.mouse.click(*at(page, 0.3, 0.9))
        page.mouse.click(*at(page, 0.3, 0.1))
        page.mouse.move(*at(page, 0.3, 0.3))
        page.mouse.down()
        page.mouse.move(*at(page, 0.5, 0.3), steps=4)
        page.mouse.up()
        page.locator("#editor").get_by_label("Name").fill("<i>door</i>")
        press(page, "Flip direction")
        until(page, lambda: points_of(client, "lines", "<i>door</i>") == [[0.5, 0.1], [0.5, 0.9]])
        page.locator("#editor").get_by_label("Classes").fill("cat")
        page.keyboard.press("Tab")
        expect(page.locator("#refused")).to_contain_text("which the model lacks")
        page.locator("#editor").get_by_label("Classes").fill("red")

        page.get_by_role("button", name="New zone").focus()
        for key in ("Enter", "Enter", *["Shift+ArrowLeft"] * 9, "Space", *["Shift+ArrowUp"] * 2):
            page.keyboard.press(key)
        page.get_by_label("Dwell, seconds").fill("0.2")
        page.keyboard.press("Tab")
        until(page, lambda: points_of(client, "zones", "zone 1") == [[0, 0.2], [0.4, 0.3], [0.4, 0.7], [0, 0.7]])
        expect(page.locator("#closeup .tallies")).to_contain_text(re.compile(r"<i>door</i> [1-9]\d* in"))
        press(page, "Edit")
        assert "hunter2" not in page.content() and page.get_by_label("Address").input_value() == ""
        page.get_by_label("Lowest score").fill("0.5")
        press(page, "Save")
        expect(page.locator("#camera")).to_be_hidden()  # it has a Close button too
        press(page, "Close")

        press(page, "Events")
        page.get_by_label("Kind").select_option("dwell")
        expect(page.locator("#events li b").last).to_have_text("red has been in zone 1 for 0 s")
        until(page, lambda: page.locator("#events li").count() > 1)
        until(page, lambda: page.locator("#events li img").last.evaluate("x => x.naturalWidth") == 320)
        page.locator("#events li").last.click()
        until(page, lambda: page.locator("#evidence video").evaluate("x => x.currentTime > 0.1 && x.videoWidth == 320"))
        press(page, "Close")
        page.locator("#events").get_by_label("Camera").fill("another")
        expect(page.locator("#events .hint")).to_contain_text("No events")
        counted = client.cameras()[NAME]["counts"]["<i>door</i>"]["in"]

    expect(page.locator("h1")).to_have_text("No answer from the server")
    with start() as client:
        expect(page.locator("h1")).to_have_text("1 camera running")
        assert wait_for(lambda: client.cameras()[NAME]["counts"])["<i>door</i>"]["in"] >= counted
        press(page, "Counts")
        expect(page.locator("#hours .u-legend")).to_contain_text("dwell")
        files = []
        for button in ("Download CSV", "Config file"):
            with page.expect_download() as download:
                press(page, button)
            files.append(download.value.path().read_text("utf-8-sig"))
        assert f'"{NAME}","<i>door</i>"' in files[0] and "hunter2" not in files[1]
        kept = yaml.safe_load(files[1])["cameras"][NAME]
        assert (kept["score"], kept["zones"]["zone 1"]["dwell"], kept["lines"]["<i>door</i>"]["classes"]) == (
            0.5,
            0.2,
            ["red"],
        )

        press(page, "Cameras")
        page.get_by_title(NAME).click()
        press(page, "Lines and zones")
        press(page, "Delete")
        until(page, lambda: client.get("/api/camera", name=NAME).json["zones"] == {})
        press(page, "Pause")
        expect(page.locator("#counts")).to_have_text("1 paused")
        press(page, "Resume")
        expect(page.locator("h1")).to_have_text("1 camera running")
        press(page, "Remove")
        press(page, "Remove it")
        expect(page.locator("h1")).to_have_text("No cameras")
        press(page, "Sign out")
        expect(page.locator("#unlock")).to_be_visible()
        expect(page.locator("#add")).to_be_hidden()
        assert page.evaluate("localStorage.length") == 0


@pytest.mark.parametrize("page", [{"viewport": {"width": 390, "height": 800}, "has_touch": True}], indirect=True)
def test_a_zone_is_drawn_and_moved_with_a_finger(page, server):
    with served(colour_pipeline(cameras={"a": server.url("open")}, serve=0)) as client:
        page.goto(client.link)
        page.locator(".tile").tap()
        page.get_by_role("button", name="Lines and zones").tap()
        page.get_by_role("button", name="New zone").tap()
        for corner in ((0.1, 0.2), (0.6, 0.2), (0.6, 0.8), (0.1, 0.2)):
            page.touchscreen.tap(*at(page, *corner))
        until(page, lambda: points_of(client, "zones", "zone 1", "a") == [[0.1, 0.2], [0.6, 0.2], [0.6, 0.8]])
        finger = page.context.new_cdp_session(page)
        for kind, *places in (("Start", (0.6, 0.8)), ("Move", (0.7, 0.8)), ("Move", (1.1, 0.9)), ("End",)):
            touches = [dict(zip("xy", at(page, *place), strict=True)) for place in places]
            finger.send("Input.dispatchTouchEvent", {"type": f"touch{kind}", "touchPoints": touches})
        until(page, lambda: points_of(client, "zones", "zone 1", "a")[2] == [1, 0.9])


def test_a_masks_pixels_are_drawn_where_they_are(page, server):
    def add_mask(frames):
        for frame in frames:
            mask = np.zeros((240, 320), bool)
            mask[10:60, 200:300] = mask[20:30, 100:150] = True
            frame.objects = [Detection(0, "<u>x</u>", 1, [90, 200, 310, 230], mask=mask)]

    lit = """x => [[250, 35], [125, 25], [125, 45], [175, 25]].map(
        ([a, b]) => x.getContext('2d').getImageData(a * x.width / 320, b * x.height / 240, 1, 1).data[0] > 50)"""
    with served(colour_pipeline(cameras={"a": server.url("open")}, serve=0, probe=add_mask)) as client:
        page.route("**/api/thumbnail*", lambda route: route.fulfill(status=204))
        page.goto(client.link)
        page.locator(".tile").click()
        until(page, lambda: page.locator("#picture").evaluate(lit) == [True, True, False, False])
