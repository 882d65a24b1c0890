# /// script
# requires-python = ">=3.10"
# dependencies = [
#   "nox>=2025.2.9",
#   "packaging>=24.2",
#   "platformdirs>=4",
#   "poetry-core>=2",
#   "psutil>=6",
#   "pydantic>=2.10",
#   "pypi-simple>=1.6",
#   "pyyaml>=6",
#   "requests>=2.32",
#   "tomli-w>=1",
#   "uv>=0.8",
# ]
# ///
"""A session for every cell of matrix.yaml, and the project's own checks."""

import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import nox

ROOT = Path(__file__).parent
sys.path.insert(0, str(ROOT / "ci"))

from compileci import sessions  # noqa: E402 - needs the path above

nox.options.default_venv_backend = "uv|virtualenv"
nox.options.reuse_venv = "yes"

sessions.register(ROOT / "matrix.yaml")


def install(session: nox.Session) -> None:
    """Install the project and its tools, with bytecode: the tests start Python very often."""
    session.env["PYTHONDONTWRITEBYTECODE"] = None
    session.install("-r", "requirements.lock", "-e", ".", env={"UV_COMPILE_BYTECODE": "1"})
    session.run("python", "-m", "compileall", "-q", "ci")


@nox.session
def lint(session: nox.Session) -> None:
    """Run ruff, strict mypy and import-linter."""
    install(session)
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")
    session.run("mypy")
    session.run("lint-imports")


def run_pytest(session: nox.Session, *arguments: str, **variables: str) -> None:
    """Run pytest on every core."""
    session.run("pytest", "--numprocesses=auto", "--dist=worksteal", *arguments, env=variables)


@nox.session
def tests(session: nox.Session) -> None:
    """Test compileci itself, with one end-to-end test for each feature. Arguments go to pytest."""
    install(session)
    if session.posargs:
        run_pytest(session, *session.posargs)
        return
    with ThreadPoolExecutor() as background:
        script = ["python", "scripts/test_harness.py", "--quiet"]
        harness_output = background.submit(lambda: session.run(*script, silent=True))
        run_pytest(session, "-m", "not thorough")
    print(harness_output.result())


@nox.session(default=False)
def thorough(session: nox.Session) -> None:
    """Run the tests that `tests` leaves out, and the commands of docs/guides."""
    install(session)
    run_pytest(session, "-m", "thorough and not nightly", *session.posargs)


@nox.session(default=False)
def nightly(session: nox.Session) -> None:
    """Run all of test/unit and test/e2e, each command in its own process, with more sabotage."""
    install(session)
    run_pytest(session, *session.posargs, SHARE_NOTHING="1", SABOTAGE_SEEDS="40")


@nox.session(default=False)
def harness(session: nox.Session) -> None:
    """Show each check its planted faults, on real torch. `tests` includes this."""
    install(session)
    session.run("python", "scripts/test_harness.py", *session.posargs)


@nox.session(default=False)
def page(session: nox.Session) -> None:
    """Test the results page in the Chromium that is on PATH, also on a run with real torch."""
    install(session)
    session.run("pytest", "test/page", *session.posargs)


@nox.session(default=False)
def workflows(session: nox.Session) -> None:
    """Lint the GitHub workflows, test the bot against a stand-in, and run the workflows in act."""
    install(session)
    tools = ROOT / ".nox" / "github"
    session.run("python", "scripts/install_github_tools.py", str(tools))
    session.run(str(tools / "bin" / "actionlint"), external=True)
    session.run("zizmor", "--offline", "--quiet", ".github")
    run_pytest(session, "test/github", *session.posargs)
