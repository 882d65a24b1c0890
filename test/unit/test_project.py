"""Things that are written twice stay the same, and the docs keep step with the code."""

import re
from pathlib import Path

import pytest
import update_reference

from compileci.causes import known
from compileci.cli.main import COMMANDS, parser_for
from compileci.matrix.schema import MatrixFile
from compileci.sessions import split_arguments

ROOT = Path(__file__).parents[2]


def test_the_noxfile_asks_for_the_projects_dependencies():
    def dependencies(name):
        listed = re.search(r"dependencies = \[(.*?)\]", (ROOT / name).read_text(), re.DOTALL)[1]
        return re.findall(r'"(.+)"', listed)

    assert dependencies("noxfile.py") == dependencies("pyproject.toml") != []


def test_a_session_takes_our_options_among_those_of_pytest():
    given = ["-m", "smoke", "--shard", "1/3", "--resume", "--out=x", "--", "--timeout", "5"]
    assert split_arguments(given) == (
        ["--shard", "1/3", "--resume", "--out=x"],
        ["-m", "smoke", "--timeout", "5"],
    )


def test_the_generated_reference_is_current():
    for page, text in update_reference.current_pages().items():
        assert page.read_text() == text, "run: .nox/tools/bin/python scripts/update_reference.py"


def test_a_generated_part_without_a_place_in_its_page_is_refused():
    with pytest.raises(ValueError, match="<!--generated:new-->"):
        update_reference.fill("<!--generated:old-->\n<!--end-->", {"old": "", "new": ""})


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_and_option_is_documented(command):
    text = (ROOT / "docs/reference/commands.md").read_text()
    section = text.partition(f"\n## {command}\n")[2].partition("<!--end-->")[0]
    parser = parser_for([command])._subparsers._group_actions[0].choices[command]
    options = {name for action in parser._actions for name in action.option_strings}
    assert section
    assert set(re.findall(r"`(--[a-z-]+)", section)) == options - {"-h", "--help"}


def test_every_key_of_the_matrix_is_documented():
    schema = MatrixFile.model_json_schema()
    keys = {key for model in [schema, *schema["$defs"].values()] for key in model["properties"]}
    text = (ROOT / "docs/reference/matrix.md").read_text()
    assert [key for key in sorted(keys) if not re.search(rf"[`.]{key}[`.]", text)] == []


def test_the_readme_shows_the_output_of_the_first_guide():
    """An end-to-end test runs the guide, and so vouches for both."""
    [shown] = re.findall(r"(?s)```console\n.*?```", (ROOT / "README.md").read_text())
    assert shown in (ROOT / "docs/guides/try-it.md").read_text()


@pytest.mark.parametrize("suite", ["kernels", "operators"])
def test_every_marker_of_the_readme_and_the_matrix_is_known_to_the_suite(suite):
    text = (ROOT / "README.md").read_text() + (ROOT / "matrix.yaml").read_text()
    expressions = re.findall(r'(?<!python) -m ("[^"]+"|\w+)', text)
    used = set(re.findall(r"\w+", " ".join(expressions))) - {"and", "or", "not"}
    declared = re.findall(r"(?m)^    (\w+): ", (ROOT / "test" / suite / "pytest.ini").read_text())
    assert used
    assert used <= set(declared)


def test_the_shipped_known_failures_are_valid():
    assert known.parse("known", (ROOT / "test/kernels/known_failures.yaml").read_bytes())


PAGES = [
    *(ROOT / name for name in ("README.md", "CONTRIBUTING.md", "SECURITY.md")),
    *sorted((ROOT / "docs").rglob("*.md")),
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page_says_whom_it_is_for_and_its_links_lead_somewhere(page):
    def anchors(file):
        headings = re.findall(r"(?m)^#+ (.+)", file.read_text())
        return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]

    text = page.read_text()
    assert text.splitlines()[2].startswith("For ")
    prose = re.sub(r"(?s)```.*?```", "", text)
    for name, anchor in re.findall(r"\]\((?!https?:)([^#)]*)#?([^)]*)\)", prose):
        target = page.parent / name if name else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)
