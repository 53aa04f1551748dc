"""Chromium on a proxy's dashboard."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

# Playwright itself turns off Chromium's background networking, updates and sync.
FLAGS = ["--disable-gpu", "--disable-quic"]
PATIENCE_MS = 60_000


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium")
    assert program, "chromium is missing: run `.ci/setup`"
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=FLAGS)


@pytest.fixture
def visit(browser):
    """Opens a proxy's dashboard. A script's error or a request to anywhere else fails the test."""
    context, troubles = browser.new_context(viewport={"width": 1280, "height": 900}), []
    context.set_default_timeout(PATIENCE_MS)

    def open_page(proxy):
        def check_request(request):
            if not request.url.startswith(f"{proxy.admin_url}/"):
                troubles.append(request.url)

        def check_message(message):
            if message.type == "error" and "Failed to load resource" not in message.text:
                troubles.append(message.text)

        page = context.new_page()
        page.on("request", check_request)
        page.on("console", check_message)
        page.on("pageerror", lambda error: troubles.append(error))
        page.on("dialog", lambda dialog: troubles.append(dialog.message))
        page.goto(proxy.admin_url)
        expect(page.locator("#state")).to_have_text("Live")
        return page

    yield open_page
    context.close()
    assert troubles == []


def headline(page, card):
    return page.locator(f"#{card} .headline strong")


def press(page, name):
    page.get_by_role("button", name=name).click()


def has_height(page, selector):
    """Looks the shape up and measures it in one step, since each refresh replaces it."""
    return page.evaluate("it => document.querySelector(it).getBBox().height > 0", selector)
