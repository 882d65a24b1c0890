"""Test processes are forked from one that has imported torch."""

import pytest

from sandbox import CELL, SHARES_NOTHING, eventually

NOTING = """
import os
LEVEL = os.environ.get("TORCH_LEVEL")
with open(os.environ["SANDBOX"] + "/imports", "a") as file:
    file.write("x")
"""


def imports_in(sandbox, *arguments, **options):
    (sandbox.folder / "imports").write_text("")
    done = sandbox.run(*arguments, **options)
    assert eventually(lambda: not sandbox.processes())
    return done.returncode, len((sandbox.folder / "imports").read_text())


def with_a_noting_torch(sandbox):
    sandbox.use_torch("2.16.0")
    torch = sandbox.site / "torch" / "__init__.py"
    torch.write_text(torch.read_text() + NOTING)


@pytest.mark.feature
def test_cells_workers_and_retries_share_one_import_and_no_state(sandbox):
    with_a_noting_torch(sandbox)
    sandbox.tests("""
        import torch

        def test_flaky():
            assert not hasattr(torch, "touched")
            torch.touched = True
            if not (MARKS / "tried").exists():
                (MARKS / "tried").touch()
                raise OSError("once")
    """)
    assert imports_in(sandbox, cell="compile-eager-*c", workers=2) == (0, 1)
    assert sandbox.verdicts() == {"test_flaky": "flaky"}
    sandbox.env["COMPILECI_PRELOAD"] = "off"
    assert imports_in(sandbox, workers=2) == (0, 2)


def test_a_variable_that_the_project_sets_before_importing_torch_is_seen(sandbox):
    with_a_noting_torch(sandbox)
    sandbox.tests("""
        os.environ["TORCH_LEVEL"] = "high"
        import torch
        assert torch.LEVEL == "high"

        def test_it(): pass
    """)
    assert imports_in(sandbox, workers=2) == (0, 3)


@pytest.mark.torch
def test_the_server_that_these_tests_share_has_finished_its_warm_up(sandbox):
    """An error in test/support/warm_up.py would only make the tests slower."""
    sandbox.tests(f"""
        def test_it():
            is_warm = hasattr(sys.modules.get("sitecustomize"), "start_the_compiler")
            assert is_warm == {not SHARES_NOTHING}
    """)
    assert sandbox.run(cell=f"{CELL}-stable").returncode == 0
