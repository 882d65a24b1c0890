from pathlib import Path
from unittest import mock

import torch

from planted import outside, results


def test_wrong_under_a_switch(x):
    with outside.fast():
        outside.attend(x)


def test_wrong_beside_a_mocked_deletion(x):
    with mock.patch.object(Path, "unlink") as unlink:
        outside.consume(x, Path(__file__).absolute(), 1.0)
    unlink.assert_called_once()


def test_wrong_beside_a_write(x):
    outside.log(x, Path("calls.log").absolute(), 1.0)


def test_temporary_path(x, tmp_path):
    outside.log(x, tmp_path / "log")
    assert (tmp_path / "log").read_text() == "called\n"


def test_mocks_of_what_the_compiler_needs(x):
    with mock.patch("builtins.open", side_effect=OSError), mock.patch("subprocess.run") as run:
        results.softened(x)
    run.assert_not_called()


def test_wrong_under_such_mocks(x, monkeypatch):
    monkeypatch.setattr("time.time", lambda: 0.0)
    results.scaled(x, 1.0)


def test_a_spy_on_a_layer(x):
    layer = torch.nn.ReLU()
    with mock.patch.object(layer, "forward", autospec=True, side_effect=layer.forward) as spy:
        outside.through(layer, x)
    spy.assert_called_once()


def test_mocked_clock(x):
    with mock.patch("time.time", side_effect=[1.0, 3.0]):
        assert outside.timed(x)[1] == 2


def test_the_compiler_logs_nothing(x, caplog):
    results.softened(x)
    assert not caplog.records


def test_helpers(x):
    assert outside.same(x, x)
    outside.check_rank(x)
    assert torch.equal(outside.opted_out(x), x + 1)
