"""A browser for acceptance scenarios. They import `open_page`, which needs the extra `vralphy[browser]`."""

import importlib.util
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from playwright.sync_api import Page

_VARIABLE = "VRALPHY_BROWSER"
_PROGRAMS = (
    "chromium",
    "chromium-browser",
    "google-chrome",
    "google-chrome-stable",
    "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome",
    "/Applications/Chromium.app/Contents/MacOS/Chromium",
)
_ACTION_TIMEOUT_MS = 10_000


def find_program() -> str:
    """The path of a Chromium or Chrome on this machine, or an empty string."""
    names = [os.environ[_VARIABLE]] if os.environ.get(_VARIABLE) else _PROGRAMS
    return next(filter(None, map(shutil.which, names)), "")


def what_is_missing() -> str:
    """What the user must install before a scenario can open a page, or an empty string."""
    if not importlib.util.find_spec("playwright"):
        return "install vralphy with the extra `browser`, as in `pipx install 'vralphy[browser]'`"
    if not find_program():
        return f"install Chromium or Chrome, or set {_VARIABLE} to its path"
    return ""


def variables() -> Mapping[str, str]:
    """The environment variables that a scenario needs to import this module and to find the browser."""
    return {"VRALPHY_PYTHON": sys.executable, _VARIABLE: find_program()}


def _short_folder() -> "tempfile.TemporaryDirectory[str]":
    """Chromium makes a socket in its temporary folder, and a socket's path may have only about 100 characters."""
    for parent in ("/tmp", "/dev/shm"):
        with suppress(OSError):
            return tempfile.TemporaryDirectory(dir=parent, ignore_cleanup_errors=True)
    return tempfile.TemporaryDirectory(ignore_cleanup_errors=True)


@contextmanager
def open_page(*, width: int = 1000, height: int = 700) -> Iterator["Page"]:
    """A Playwright page in a headless browser with an empty profile.

    If the block raises, a screenshot of that moment goes to $VRALPHY_EVIDENCE.
    """
    from playwright.sync_api import Error, sync_playwright

    with _short_folder() as home, sync_playwright() as playwright:
        # Chromium does not start unless it can write to these folders, and the sandbox protects the real ones.
        env = os.environ | {"XDG_CONFIG_HOME": home, "XDG_CACHE_HOME": home, "TMPDIR": home}
        browser = playwright.chromium.launch(executable_path=find_program(), env={**env})
        page = browser.new_page(viewport={"width": width, "height": height})
        page.set_default_timeout(_ACTION_TIMEOUT_MS)
        try:
            yield page
        except Exception:
            if evidence := os.environ.get("VRALPHY_EVIDENCE"):
                try:
                    page.screenshot(path=os.path.join(evidence, "at-the-failure.png"))
                except Error:
                    print("The page gave no screenshot.", file=sys.stderr)
            raise
        finally:
            browser.close()
