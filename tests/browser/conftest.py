"""The machine's Chromium. A test fails if any of its pages logs an error, throws, or breaks its content policy."""

import shutil

import pytest
from playwright import async_api

_PROGRAMS = ("chromium", "chromium-browser", "google-chrome")
# With Playwright's own flags, these keep Chromium from calling anybody but the stack under test.
_FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
_PHONE = {"viewport": {"width": 360, "height": 740}, "is_mobile": True, "has_touch": True}
_DESKTOP = {"viewport": {"width": 1280, "height": 800}}
# Only a test that is failing waits this long.
_TIMEOUT_MS = 30_000

async_api.expect.set_options(timeout=_TIMEOUT_MS)


class Browser:
    def __init__(self, chromium):
        self._chromium = chromium
        self._errors = []
        self._allowed = []

    async def open(self, url=None, *, phone=False, **options):
        """A page with cookies of its own. `options` go to Playwright's `new_context`.

        For a second tab of the same person, call `page.context.new_page()`.
        """
        context = await self._chromium.new_context(**{**(_PHONE if phone else _DESKTOP), **options})
        context.set_default_timeout(_TIMEOUT_MS)
        context.on(
            "console", self._on_console_message
        )  # Chromium logs each violation of a content policy as an error.
        context.on("weberror", lambda thrown: self._errors.append(str(thrown.error)))
        page = await context.new_page()
        if url:
            await page.goto(url)
        return page

    def allow(self, text):
        """Ignore the errors that contain this text. Chromium logs a refused page as "status of 403"."""
        self._allowed.append(text)

    @property
    def errors(self):
        return [error for error in self._errors if not any(text in error for text in self._allowed)]

    def _on_console_message(self, message):
        if message.type == "error":
            self._errors.append(f"{message.text} ({message.location['url']})")


@pytest.fixture
async def browser():
    """Name it after `market` among a test's arguments, so that its pages close before the stack stops."""
    program = next(filter(None, map(shutil.which, _PROGRAMS)), None)
    assert program, "Chromium is not on PATH. `./run test-browser` installs it."
    async with async_api.async_playwright() as playwright:
        chromium = await playwright.chromium.launch(executable_path=program, args=_FLAGS)
        browser = Browser(chromium)
        yield browser
        await chromium.close()
    assert browser.errors == []
