"""The workflows that `compileci init` writes, and how it upgrades them."""

import json
import re
import subprocess
import zipfile
from importlib import metadata
from pathlib import Path

import pytest
import yaml

import wheel_index
from compileci.adoption import install_source

RELEASED = Path(__file__).parent / "data" / "workflows-d4b371a"


@pytest.fixture
def init(tmp_path, cli):
    (tmp_path / "lib.py").touch()
    return lambda source="https://a.invalid/1.whl": cli("init", tmp_path, "--from", source)


@pytest.fixture
def workflows(tmp_path):
    (folder := tmp_path / ".github" / "workflows").mkdir(parents=True)
    return folder


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def write_released(workflows, edit=str):
    for path in RELEASED.iterdir():
        (workflows / path.name).write_bytes(edit(path.read_text()).encode())


def test_the_required_check_shares_no_file_with_the_schedule(init, workflows):
    init()
    found = {path.name: yaml.safe_load(path.read_text()) for path in workflows.iterdir()}
    assert [name for name in found if "schedule" in found[name][True]] == ["nightly.yml"]
    assert found["nightly.yml"]["name"] in found["report.yml"][True]["workflow_run"]["workflows"]


@pytest.mark.parametrize(
    ("name", "text", "needs"),
    [
        ("data/.gitattributes", "*.png filter=lfs -text", {"lfs": True}),
        ("pyproject.toml", "[build-system]\nrequires = ['hatch-vcs']", {"fetch-depth": 0}),
        (".gitattributes", "# *.png filter=lfs", {"lfs": None}),
    ],
)
def test_the_checkout_brings_what_the_project_needs(init, tmp_path, workflows, name, text, needs):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text(text)
    subprocess.run("git init --quiet && git add .", shell=True, cwd=tmp_path, check=True)
    init()
    for job in yaml.safe_load((workflows / "compile.yml").read_text())["jobs"].values():
        assert {key: job["steps"][0]["with"].get(key) for key in needs} == needs


@pytest.mark.parametrize(
    "saved",
    [
        str,
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("/noxfile", "/.github/compileci/noxfile"),
    ],
)
def test_the_released_workflows_are_upgraded_and_the_difference_is_shown(init, workflows, saved):
    write_released(workflows, saved)
    code, _, said = init()
    assert (code, said.count("\nreplaced "), "\n-  hunt:" in said) == (0, 2, True)
    upgraded = contents(workflows)
    for path in upgraded:
        path.unlink()
    init()
    assert contents(workflows) == upgraded


def test_an_upgrade_takes_the_wheel_along(init, tmp_path, tmp_path_factory):
    for version in "12":
        wheel = tmp_path_factory.mktemp("dist") / f"compileci-{version}-py3-none-any.whl"
        wheel.write_bytes(wheel_index.wheel("compileci", version, code="pass"))
        assert init(wheel)[0] == 0
        assert [path.name for path in tmp_path.rglob("*.whl")] == [wheel.name]


@pytest.mark.parametrize("is_released", [True, False])
def test_an_edit_is_never_overwritten(init, tmp_path, workflows, is_released):
    write_released(workflows) if is_released else init()
    edited = workflows / "compile.yml"
    edited.write_text(edited.read_text().replace("minutes: 15", "minutes: 30"))
    before = contents(tmp_path)
    code, _, said = init("https://a.invalid/2.whl")
    assert (code, "edits in .github/workflows/compile.yml" in said) == (2, True)
    assert (init()[0], contents(tmp_path)) == (2 if is_released else 0, before)


def test_a_copy_that_came_over_ssh_is_committed_as_a_wheel(tmp_path, monkeypatch):
    (packed := tmp_path / "a.whl").write_bytes(wheel_index.wheel("compileci", "1", code="A = 1"))
    zipfile.ZipFile(packed).extractall(tmp_path)
    info = tmp_path / "compileci-1.dist-info"
    origin = {"url": "ssh://git@a.invalid/c", "vcs_info": {"vcs": "git", "commit_id": "a"}}
    (info / "direct_url.json").write_text(json.dumps(origin))
    monkeypatch.setattr(metadata, "distribution", lambda _: metadata.PathDistribution(info))
    source = install_source.find_install_source(None)
    assert source.requirement == ".github/compileci/compileci-1-py3-none-any.whl"
    packed.write_bytes(source.wheel)
    assert zipfile.ZipFile(packed).read("compileci/__init__.py") == b"A = 1"


@pytest.mark.parametrize("is_released", [True, False])
def test_an_upgrade_keeps_the_name_the_branch_and_the_python(init, workflows, is_released):
    write_released(workflows) if is_released else init()
    text = (workflows / "compile.yml").read_text()
    (workflows / "compile.yml").unlink()
    edited = re.sub(r'"3\.\d+"', '"3.14"', text).replace('["main"]', '["develop"]')
    (workflows / "own.yaml").write_text(edited)
    assert init()[0] == 0
    found = {path.name: path.read_text() for path in workflows.iterdir()}
    assert sorted(found) == ["nightly.yml", "own.yaml", "report.yml"]
    assert all(word in found["own.yaml"] for word in ('["develop"]', '"3.14"', "actions shard"))
    assert all("own.yaml" in found[name] for name in ("nightly.yml", "report.yml"))
