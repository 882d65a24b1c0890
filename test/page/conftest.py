"""Headless Chromium, in which a page may log nothing and fetch nothing."""

import shutil

import pytest
from playwright.sync_api import sync_playwright


@pytest.fixture(scope="session")
def browser():
    program = next(
        filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None
    )
    assert program, "these tests need Chromium on PATH"
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=quiet)


@pytest.fixture
def visit(browser):
    """Opens a file. The test may read the clipboard."""
    trouble, contexts = [], []

    def opened(file, fragment="", **options):
        contexts.append(browser.new_context(permissions=["clipboard-read"], **options))
        page = contexts[-1].new_page()
        page.on("pageerror", trouble.append)
        page.on("console", trouble.append)
        page.on("request", lambda r: r.url.startswith(file.as_uri()) or trouble.append(r.url))
        page.goto(file.as_uri() + fragment)
        return page

    yield opened
    for context in contexts:
        context.close()
    assert trouble == []
