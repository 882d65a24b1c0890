"""What bisect, blame and repro have found, as text and as the draft of an issue."""

from __future__ import annotations

from collections.abc import Iterator

from compileci.common.console import count
from compileci.render.excerpts import excerpt
from compileci.render.markup import block, shorten, span
from compileci.results.header import build_text
from compileci.tools.culprit.bisect import Bisection
from compileci.tools.culprit.blame import Blame
from compileci.tools.culprit.repro import FromCheckout, Reproduction


def of_bisection(found: Bisection) -> Iterator[str]:
    """The two builds, the older first."""
    good, bad = build_text(found.good_build), build_text(found.bad_build)
    yield f"cause: {found.cause}"
    if found.looked_for == "fix":
        yield from (f"last bad:   {bad}", f"first good: {good}")
    else:
        yield from (f"last good: {good}", f"first bad: {bad}")
    for name in sorted(found.bad_build.keys() - {"torch"}):
        changed = name in found.also_changed
        yield f"{name} {'changed too, so it may be the culprit' if changed else 'did not change'}"
    for version, why in found.skipped.items():
        yield f"not judged, and so a suspect too: {version}: {shorten(why, 200)}"
    if found.flaky:
        yield "the test is flaky, so passes were repeated"
    yield from filter(None, [found.commits and f"commits: {found.commits}", found.remark])
    yield f"{count(found.builds_tried, 'build')} tried"


def of_blame(found: Blame) -> Iterator[str]:
    """Whose fault it is, if that was asked, and then where it shows."""
    if found.base:
        yield str(found.base)
    yield f"cause: {found.cause}"
    if found.place:
        yield f"at: {found.place}"
    yield f"build: {build_text(found.build)}"
    yield from _where_it_shows(found)
    if not found.base:
        yield "A fault of the project's own shows in a layer too. --against REF tells them apart."


def of_checkout(found: FromCheckout) -> str:
    """What a reader of the issue lacks, and whether it matters."""
    what = ", ".join(found.packages) or "The test and its project"
    where = f"a checkout at commit {found.commit}" if found.commit else "a folder outside git"
    changes = ", with uncommitted changes" if found.has_changes else ""
    without = f" Without it, the script {found.without_it}." if found.without_it else ""
    return f"{what} came from {where}{changes}, not from a release.{without}"


def _where_it_shows(found: Blame) -> Iterator[str]:
    """The layer, then what helps and what does not."""
    yield f"layer: {', in '.join(filter(None, [found.layer or 'not found', found.subsystem]))}"
    yield from (f"  {each.name}: {shorten(each.result, 200)}" for each in found.layers)
    yield from filter(None, [found.remark])
    yield "workarounds:" if found.workarounds else "no workaround was found"
    yield from (f"  {each.name}: {each.how}" for each in found.workarounds)
    if others := [each.name for each in found.switches if each not in found.workarounds]:
        yield f"no help: {', '.join(others)}"


def of_origin(found: Reproduction) -> Iterator[str]:
    """What to know before filing it with PyTorch."""
    if found.base:
        yield str(found.base)
    if found.from_checkout:
        yield of_checkout(found.from_checkout)


def issue(found: Reproduction, config: str, command: str) -> str:
    """Markdown for PyTorch's tracker. `command` runs the test, for when there is no script."""
    facts = {
        "Python": found.build.python,
        "torch commit": found.build.torch_commit,
        **found.machine,
    }
    own = found.from_checkout.packages if found.from_checkout else []
    versions = [f"{name}: from the checkout, see above" for name in own]
    versions += [f"{name} {v}" for name, v in found.build.packages.items() if name not in own]
    versions += [f"{k.replace('_', ' ')}: {v}" for k, v in facts.items() if v and k != "workers"]
    expected = (
        "The same result as in eager mode."
        if found.cause.mismatch
        else "It runs, as it does in eager mode."
    )
    if found.blame and found.blame.layer == "eager":
        expected = "The test passes. It fails even with nothing compiled."
    actual = found.error if found.script else excerpt(found.cause.excerpt) or found.cause.text
    parts = [
        f"# {span(found.cause.text, 150)} under {span(config)}",
        *(["## Whose code", _whole("\n".join(whose))] if (whose := [*of_origin(found)]) else []),
        "## To reproduce",
        _whole(found.script, "python") if found.script else _whole(command, "sh"),
        *(["It loads `repro.pt` from its own folder. Attach that file."] if found.data else []),
        *("## Expected", expected),
        *("## Actual", block(actual, 30)),
    ]
    for each in found.bisections:
        heading = "## When it was fixed" if each.looked_for == "fix" else "## When it broke"
        parts += [heading, _whole("\n".join(list(of_bisection(each))[1:]))]
    if found.blame:
        parts += ["## Where it lies", _whole("\n".join(_where_it_shows(found.blame)))]
    return "\n\n".join([*parts, "## Versions", _whole("\n".join(versions))]) + "\n"


def _whole(text: str, language: str = "text") -> str:
    return block(text, len(text), len(text)).replace("text\n", f"{language}\n", 1)
