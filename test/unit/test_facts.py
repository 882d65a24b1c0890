"""What an environment says that it holds."""

import json

from compileci.harness.worker import facts


def test_a_package_that_another_one_vendors_is_not_installed(tmp_path, monkeypatch, capsys):
    (vendored := tmp_path / "vendored-1.dist-info").mkdir()
    (vendored / "METADATA").write_text("Name: vendored\nVersion: 1\n")
    monkeypatch.setattr(facts, "_try_out", lambda _: monkeypatch.syspath_prepend(tmp_path))
    facts.main(["torch"])
    installed = json.loads(capsys.readouterr().out)["packages"]
    assert ("pytest" in installed, "vendored" in installed) == (True, False)
