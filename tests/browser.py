"""A headless Chromium for the tests of pages. Test modules import these fixtures."""

import shutil

import pytest

CHROMIUM_PATH = shutil.which("chromium") or shutil.which("chromium-browser")


@pytest.fixture(scope="module")
def browser():
    if not CHROMIUM_PATH:
        pytest.skip("Chromium is not installed")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        instance = playwright.chromium.launch(executable_path=CHROMIUM_PATH, args=["--disable-gpu"])
        yield instance
        instance.close()


@pytest.fixture
def page(browser):
    """A tab. The test fails if a script raises, opens a dialog, or requests a remote address."""
    problems = []

    def check_request(request):
        if not request.url.startswith(("file:", "data:", "blob:", "http://127.0.0.1:")):
            problems.append(request.url)

    def check_dialog(dialog):
        if dialog.type != "beforeunload":
            problems.append(dialog.message)
        dialog.accept()

    with browser.new_context(viewport={"width": 1280, "height": 800}) as context:
        tab = context.new_page()
        tab.set_default_timeout(120_000)
        tab.on("pageerror", problems.append)
        tab.on("dialog", check_dialog)
        tab.on("request", check_request)
        yield tab
    assert problems == []
