"""Headless Chromium, in which a page may log nothing and fetch nothing."""

import json
import shutil

import pytest
from playwright.sync_api import sync_playwright

from compileci.cli.main import main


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


@pytest.fixture
def show(visit, tmp_path, capfd):
    """Writes reports, makes the page with the command, and opens the page."""

    def write(folder, documents):
        for cell, document in documents.items():
            (tmp_path / folder / cell).mkdir(parents=True, exist_ok=True)
            (tmp_path / folder / cell / "shard.json").write_text(json.dumps(document))
        return str(tmp_path / folder)

    def opened(documents, *, base=None, earlier=(), fragment="", **context):
        history = ["--history", str(tmp_path / "history")]
        for number, past in enumerate(earlier):
            main(["record", write(f"past{number}", past), *history])
        capfd.readouterr()
        options = [*history * bool(earlier), *(["--base", write("base", base)] if base else [])]
        main(["report", write("head", documents), "--format=html", *options])
        file = tmp_path / "page.html"
        file.write_text(capfd.readouterr().out, "utf-8")
        return visit(file, fragment, **context)

    return opened
