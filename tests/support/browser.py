"""Playwright helpers for testing the pages in Chromium."""

import asyncio
import atexit
from contextlib import contextmanager
from functools import cache

from playwright.sync_api import expect, sync_playwright

from tests.support.servers import TIMEOUT_SECONDS, find_program

expect.set_options(timeout=TIMEOUT_SECONDS * 1000)


@cache
def _launch_browser():
    """Return the Chromium instance that all tests of this process share, and Playwright's event loop."""
    playwright = sync_playwright().start()
    browser = playwright.chromium.launch(executable_path=find_program("chromium"))
    loop = asyncio.get_running_loop()

    @atexit.register
    def stop_browser():
        asyncio._set_running_loop(loop)
        browser.close()
        playwright.stop()

    return browser, loop


@contextmanager
def open_browser(url):
    """Yield a page. Fail on a script error, a CSP violation or a request to an origin other than `url`."""
    browser, loop = _launch_browser()
    # Playwright leaves its loop marked as running between calls, so `anyio.run` would fail in later tests.
    asyncio._set_running_loop(loop)
    try:
        with _open_checked_page(browser, url) as page:
            yield page
    finally:
        asyncio._set_running_loop(None)


def open_second_session(page, url):
    """Open a page in the browser of `page` that has its own cookies, with the checks of `open_browser`."""
    return _open_checked_page(page.context.browser, url)


@contextmanager
def _open_checked_page(browser, url):
    errors = []
    page = browser.new_page(base_url=url, viewport={"width": 1280, "height": 860})
    page.set_default_timeout(TIMEOUT_SECONDS * 1000)
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda message: "Security Policy" in message.text and errors.append(message.text))
    page.on("request", lambda request: request.url.startswith((url, "data:")) or errors.append(request.url))
    with page.context:
        yield page
    assert not errors


def sign_in(page, api_key, path="/"):
    page.goto(path)
    page.get_by_label("API key").fill(api_key)
    page.get_by_role("button", name="Sign in").click()
    expect(page.get_by_role("button", name="Sign out")).to_be_visible()


def drop_file(page, name, content):
    """Dispatch a drop event with one file on the upload page's drop zone."""
    script = """([name, text]) => {
        const transfer = new DataTransfer();
        transfer.items.add(new File([Uint8Array.from(text, (character) => character.charCodeAt())], name));
        return transfer;
    }"""
    transfer = page.evaluate_handle(script, [name, content.decode("latin-1")])
    page.dispatch_event("#drop-zone", "drop", {"dataTransfer": transfer})
