#!/usr/bin/env python3
"""Time the results page on 50,000 made-up results, in the Chromium that is on PATH."""

import shutil
import statistics
import sys
import tempfile
import time
from importlib import import_module
from pathlib import Path

from playwright.sync_api import sync_playwright

from compileci.render.page import page
from compileci.triage.classify_run import judge

sys.path.insert(0, str(Path(__file__).parents[1] / "test" / "support"))
fakes = import_module("fakes")

CELLS, TESTS = 20, 2500
#: Sets the search, and ends once the next frame has been painted.
SEARCH = """async (text) => {
  const began = performance.now();
  const field = document.querySelector("[name=q]");
  field.value = text;
  field.dispatchEvent(new Event("input", { bubbles: true }));
  await new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
  return performance.now() - began;
}"""


def entry(number: int) -> object:
    test = f"test_k.py::test_k{number // 5}[{number}]"
    return fakes.passed(test) if number % 10 else fakes.failed(test, f"ValueError: kind{number}x")


def main() -> None:
    cells = (fakes.ours(*map(entry, range(TESTS)), cell=f"cell-{n}") for n in range(CELLS))
    run = fakes.run(*cells)
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        file = Path(folder, "page.html")
        began = time.perf_counter()
        file.write_text(page(judge(run), run), "utf-8")
        print(f"written in {time.perf_counter() - began:.2f} s, {file.stat().st_size / 1e6:.1f} MB")
        quiet = ["--disable-background-networking", "--disable-component-update"]
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=quiet)
        tab = browser.new_page()
        began = time.perf_counter()
        tab.goto(file.as_uri())
        tab.evaluate("new Promise((done) => requestAnimationFrame(() => setTimeout(done)))")
        print(f"opened in {time.perf_counter() - began:.2f} s")
        times = [tab.evaluate(SEARCH, text) for text in ["k", "k1", "k12", "kind", "kind10x", ""]]
        print(f"a search: median {statistics.median(times):.0f} ms, longest {max(times):.0f} ms")


main()
