"""Headless Chromium."""

import pytest

from tests import needs
from tests.web.serving import chromium

playwright = needs.module("playwright.sync_api")
expect = playwright.expect
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    with playwright.sync_playwright() as driver:
        yield chromium(driver)


@pytest.fixture
def page(browser, request):
    """It fails the test if a script raises, a dialog opens or the page breaks its own policy."""
    page, problems = browser.new_page(**getattr(request, "param", {"viewport": {"width": 1280, "height": 720}})), []
    page.on("pageerror", lambda error: problems.append(error))
    page.on("dialog", lambda dialog: problems.append(dialog))
    page.on(
        "console",
        lambda line: ("Content Security" in line.text or "Trusted" in line.text) and problems.append(line.text),
    )
    yield page
    page.close()
    assert not problems, [getattr(each, "stack", each) for each in problems]


def until(page, condition):
    for _ in range(300):
        if condition():
            return
        page.wait_for_timeout(100)
    pytest.fail("the page never got there")
