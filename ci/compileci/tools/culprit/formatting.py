"""Formats what bisect, blame and repro have found, as text and as the draft of an issue."""

from __future__ import annotations

from collections.abc import Iterator

from compileci.common.console import count
from compileci.render.markup import shorten
from compileci.results.header import build_text
from compileci.tools.culprit.bisect import Bisection
from compileci.tools.culprit.blame import Blame
from compileci.tools.culprit.repro import FromCheckout, Reproduction
from compileci.upstream.bench import Script
from compileci.upstream.drafting import Draft


def format_bisection(bisection: Bisection) -> Iterator[str]:
    """Yield the lines of a bisection: the cause first, then the two builds, the older first."""
    good, bad = build_text(bisection.good_build), build_text(bisection.bad_build)
    yield f"cause: {bisection.cause}"
    if bisection.looked_for == "fix":
        yield from (f"last bad:   {bad}", f"first good: {good}")
    else:
        yield from (f"last good: {good}", f"first bad: {bad}")
    for name in sorted(bisection.bad_build.keys() - {"torch"}):
        changed = name in bisection.also_changed
        yield f"{name} {'changed too, so it may be the culprit' if changed else 'did not change'}"
    for version, why in bisection.skipped.items():
        yield f"not judged, and so a suspect too: {version}: {shorten(why, 200)}"
    if bisection.flaky:
        yield "the test is flaky, so passes were repeated"
    if bisection.commits:
        yield f"commits: {bisection.commits}"
    if bisection.remark:
        yield bisection.remark
    yield f"{count(bisection.builds_tried, 'build')} tried"


def format_blame(blame: Blame) -> Iterator[str]:
    """Yield the lines of a blame: whose fault it is, if that was asked, and where it shows."""
    if blame.base:
        yield str(blame.base)
    yield f"cause: {blame.cause}"
    if blame.place:
        yield f"at: {blame.place}"
    yield f"build: {build_text(blame.build)}"
    yield from _format_layers(blame)
    if not blame.base:
        yield "A fault of the project's own shows in a layer too. --against REF tells them apart."


def _describe_checkout(source: FromCheckout) -> str:
    """Say which code came from a checkout that the issue's reader lacks, and whether it matters."""
    what = ", ".join(source.packages) or "The test and its project"
    where = f"a checkout at commit {source.commit}" if source.commit else "a folder outside git"
    changes = ", with uncommitted changes" if source.has_changes else ""
    without = f" Without it, the script {source.without_it}." if source.without_it else ""
    return f"{what} came from {where}{changes}, not from a release.{without}"


def _format_layers(blame: Blame) -> Iterator[str]:
    """Yield the layer in which the fault shows, then which switches help and which do not."""
    yield f"layer: {', in '.join(filter(None, [blame.layer or 'not found', blame.subsystem]))}"
    yield from (f"  {each.name}: {shorten(each.result, 200)}" for each in blame.layers)
    yield from filter(None, [blame.remark])
    yield "workarounds:" if blame.workarounds else "no workaround was found"
    yield from (f"  {each.name}: {each.how}" for each in blame.workarounds)
    if others := [each.name for each in blame.switches if each not in blame.workarounds]:
        yield f"no help: {', '.join(others)}"


def format_origin(repro: Reproduction) -> Iterator[str]:
    """Yield what to know about whose code failed, before filing the fault with PyTorch."""
    if repro.base:
        yield str(repro.base)
    if repro.from_checkout:
        yield _describe_checkout(repro.from_checkout)


def draft_issue(repro: Reproduction, script: Script | None, config: str, command: str) -> str:
    """Return the draft of an issue for PyTorch's tracker, in Markdown.

    `command` runs the test, and is shown if there is no script.
    """
    own = repro.from_checkout.packages if repro.from_checkout else []
    versions = [f"{name}: from the checkout" for name in own]
    versions += [f"{name} {v}" for name, v in repro.build.packages.items() if name not in own]
    is_alone = script and script.is_of_a_graph
    sections = {"Whose code": [] if is_alone else list(format_origin(repro))}
    for each in repro.bisections:
        heading = "When it was fixed" if each.looked_for == "fix" else "When it broke"
        sections[heading] = list(format_bisection(each))[1:]
    if repro.blame:
        sections["Where it lies"] = list(_format_layers(repro.blame))
    is_eager = repro.blame and repro.blame.layer == "eager"
    return Draft(
        cause=repro.cause,
        config=config,
        examination=repro.examination,
        script=script,
        command=command,
        expected="The test passes. It fails even with nothing compiled." if is_eager else "",
        sections={heading: "\n".join(lines) for heading, lines in sections.items() if lines},
        versions="\n".join(versions),
    ).write()
