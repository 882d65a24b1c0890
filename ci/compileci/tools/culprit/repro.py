"""Have the harness write a failing check as a script, and hold its failure against the test's."""

from __future__ import annotations

from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from compileci.causes import identity, messages
from compileci.causes.cause import Cause
from compileci.common.errors import UsageError
from compileci.pipeline.request import Request, ShardSpec
from compileci.pipeline.single_test import Attempt, FaultOnBase, run_single_test
from compileci.project.project import Project
from compileci.protocol.requests import Question, Reproducer
from compileci.results.header import InstalledBuild
from compileci.results.migrations import migrate_causes
from compileci.running.stop import Stop
from compileci.tools.culprit.bisect import Bisection
from compileci.tools.culprit.blame import Blame
from compileci.tools.culprit.saved_results import SavedResults
from compileci.upstream import examining
from compileci.upstream.bench import Bench, Script
from compileci.upstream.examining import Examination

_NO_CHECK = "the test does not fail in `compile_check` or in a call that can be saved"


@dataclass(frozen=True)
class FromCheckout:
    """The checkout's code that a reproducer needs, and that a reader of the issue lacks."""

    #: The packages that the script imports. Empty if there is no script, and the test is meant.
    packages: list[str]
    commit: str | None
    has_changes: bool
    #: What the script does on the build alone, as the end of a sentence.
    without_it: str


@dataclass(frozen=True)
class Reproduction:
    """The script and the facts that an issue for PyTorch needs."""

    test: str
    cause: Cause
    build: InstalledBuild
    #: The script, or None if none fails as the test does. `remark` then says why.
    script: Script | None
    remark: str
    examination: Examination | None
    bisections: list[Bisection]
    blame: Blame | None
    base: FaultOnBase | None = None
    from_checkout: FromCheckout | None = None


def reproduce(
    request: Request, spec: ShardSpec, stop: Stop, seconds: float, folder: Path
) -> Reproduction:
    """Run a failing test, and return its reproducer with the saved bisections and blame.

    `seconds` bounds the reducing, which compiles once for each step. The scripts are in `folder`.
    """
    usual = request.timeout or request.project.suites[0].settings.timeout
    timeout = seconds + 4 * usual
    question = Question(reproduce=seconds, script_seconds=2 * usual, folder=str(folder))
    found: Attempt = run_single_test(request, spec, stop, question=question, timeout=timeout)
    if found.raise_for_problem().passed or found.build is None:
        raise UsageError(f"the test passes on {found.build}, so there is nothing to reproduce")
    test, answer = next(
        ((test, each.reproducer) for test, each in found.answers.items() if each.reproducer),
        (next(iter(found.answers)), Reproducer(refused=_NO_CHECK)),
    )
    cause, examination, error = found.causes[0], None, messages.last_error(answer.stderr)
    if answer.refused:
        remark = answer.refused
    elif not answer.failed:
        remark = "the script passes in a process of its own"
    elif same := next((own for own in found.causes if identity.is_reproduced(own, error)), None):
        cause = same
        with ExitStack() as resources:
            bench, path = Bench.install(request, spec, resources, stop).take(answer)
            bench.run_traced(path)
            seconds = min(seconds, examining.REDUCING_SECONDS)
            examination = examining.examine(bench, Script(path, error), cause, seconds)
            examination = examination.copy_to(folder)
        remark = "calls {} → {}, tensor elements {:,} → {:,}".format(
            *answer.calls, *answer.elements
        )
    else:
        remark = f"the script fails in another way: {error.partition(chr(10))[0]}"
    saved = SavedResults(request, spec.cell)
    bisections = (saved.read(name, Bisection) for name in ("break", "fix"))
    blame = saved.read("blame", Blame)
    return Reproduction(
        test,
        cause,
        found.build,
        examination.with_library if examination else None,
        remark,
        examination,
        [each for each in bisections if each and _is_about(each, cause)],
        blame
        if blame and _is_about(blame, cause) and blame.build == found.build.packages
        else None,
        found.base,
        _describe_checkout_use(request.project, answer if examination else None, cause),
    )


def _is_about(saved: Bisection | Blame, cause: Cause) -> bool:
    return identity.is_quoted(cause, migrate_causes([saved.cause]))


def _describe_checkout_use(
    project: Project, answer: Reproducer | None, cause: Cause
) -> FromCheckout | None:
    """Return what a script needs from the checkout, or None if it needs nothing."""
    if answer and not answer.from_checkout:
        return None
    run = answer.without_checkout if answer else None
    if run is None:
        without_it = "was not tried, as this environment has only the checkout's" if answer else ""
    elif not run.failed:
        without_it = "passes"
    elif identity.is_reproduced(cause, error := messages.last_error(run.stderr)):
        without_it = "fails in the same way"
    else:
        without_it = f"ends in another error: {error.partition(chr(10))[0]}"
    commit = project.checkout.commit() if project.checkout else None
    packages = answer.from_checkout if answer else []
    return FromCheckout(packages, commit, bool(commit and project.digest_changes()), without_it)
