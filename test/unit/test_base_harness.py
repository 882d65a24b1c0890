"""A repository that holds compileci runs the base's harness, if that speaks our protocol."""

import shutil

import pytest

from compileci.common.errors import SetupError
from compileci.pipeline.base_harness import package_for_base
from compileci.project.trees import Trees

EVENTS = '"""Events."""\nclass Started:\n    """A start."""\n    name = "start"  # stored\n'


@pytest.fixture
def trees(tmp_path):
    made = Trees(tmp_path.resolve() / "head", tmp_path.resolve() / "base")
    for tree in (made.head, made.base):
        for part in ("harness", "protocol"):
            (tree / "compileci" / part).mkdir(parents=True)
        (tree / "compileci/protocol/events.py").write_text(EVENTS)
    return made


def test_another_harness_and_other_prose_do_not_matter(trees):
    (trees.base / "compileci/harness/checks.py").write_text("other = 1")
    reworded = EVENTS.replace('"""Events."""', "").replace("A start", "Sent").replace("stored", "")
    (trees.base / "compileci/protocol/events.py").write_text(reworded)
    assert package_for_base(trees, trees.head / "compileci") == trees.base / "compileci"


@pytest.mark.parametrize("code", [EVENTS.replace('"start"', '"begin"'), "not python", "(", None])
def test_a_base_with_another_protocol_gives_no_answer(trees, code):
    if code is None:
        shutil.rmtree(trees.base / "compileci/protocol")
    else:
        (trees.base / "compileci/protocol/events.py").write_text(code)
    with pytest.raises(SetupError, match="another protocol"):
        package_for_base(trees, trees.head / "compileci")


def test_a_base_without_a_copy_runs_ours(trees, tmp_path):
    assert package_for_base(trees, tmp_path / "installed") == tmp_path / "installed"
    shutil.rmtree(trees.base / "compileci")
    assert package_for_base(trees, trees.head / "compileci") == trees.head / "compileci"
