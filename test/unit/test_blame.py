"""What blame concludes from the runs that it asks for."""

import json

import pytest

from compileci.causes.cause import Cause
from compileci.pipeline.single_test import Attempt
from compileci.protocol.requests import Question
from compileci.results.header import InstalledBuild
from compileci.tools.culprit import blame

BACKENDS = list(blame.LAYERS.values())


@pytest.fixture
def ask(sandbox, cli, monkeypatch):
    sandbox.tests("def test_it(): pass")
    monkeypatch.chdir(sandbox.root)
    monkeypatch.setenv("COMPILECI_CACHE_DIR", sandbox.env["COMPILECI_CACHE_DIR"])

    def blamed(causes_under):
        def attempt(request, spec, stop, question=None, env=None):
            backend = question.compile.get("backend", "inductor") if question else "inductor"
            causes = causes_under(BACKENDS.index(backend), f"{question} {env}")
            return Attempt(
                tuple(map(Cause, causes)),
                build=InstalledBuild(packages={"torch": "2.16.0"}, python="3.11"),
            )

        monkeypatch.setattr(blame, "run_single_test", attempt)
        code, out, _ = cli("blame", "test_it", "--python=python3", "--json")
        return json.loads(out) if out else code

    return blamed


@pytest.mark.parametrize("layer", blame.LAYERS)
def test_the_first_layer_with_the_same_cause_is_blamed(ask, layer):
    found = ask(lambda depth, _: ["fault"] * (depth >= list(blame.LAYERS).index(layer)))
    assert (found["layer"], found["workarounds"]) == (layer, [])


def test_only_a_switch_that_makes_it_pass_is_a_workaround(ask):
    def causes(depth, switched):
        if "simdlen" in switched:
            return ["another fault"]
        return ["fault"] * (
            depth == 4 and "specialize_float" not in switched and "lowerings" not in switched
        )

    found = ask(causes)
    assert [each["name"] for each in found["workarounds"]] == ["float specialisation"]
    assert found["subsystem"] == "lowerings"


def test_no_part_is_blamed_when_the_bisector_itself_hides_the_failure(ask):
    found = ask(lambda depth, switched: ["fault"] * (depth == 4 and "BISECT" not in switched))
    assert (found["layer"], found["subsystem"]) == ("inductor", None)


def test_another_failure_in_an_earlier_layer_is_pointed_out(ask):
    found = ask(lambda depth, _: {2: ["another"], 4: ["fault"]}.get(depth, []))
    assert (found["layer"], "may hide" in found["remark"]) == ("inductor", True)


def test_a_test_that_passes_is_refused(ask):
    assert ask(lambda *_: []) == 2


def blamed_in(block, fails, cli, sandbox, monkeypatch):
    """`fails` is given the config and the question of each run."""
    sandbox.write("matrix.yaml", f"torch: {{stable: 2.16.0}}\nconfigs: [{block}]\nsuite: tests")

    def attempt(request, spec, stop, question=None, env=None):
        causes = (Cause("fault"),) * fails(spec.cell.config, question or Question())
        return Attempt(causes, build=InstalledBuild(packages={"torch": "2.16.0"}, python="3.11"))

    monkeypatch.setattr(blame, "run_single_test", attempt)
    return json.loads(cli("blame", "test_it", "--python=python3", "--json")[1])


@pytest.mark.usefixtures("ask")
@pytest.mark.parametrize(
    ("block", "fails", "layer", "workarounds"),
    [
        (
            "{name: a, options: {freezing: true, debug: true}}",
            lambda config, q: "freezing" in config.backend_options and "options" not in q.compile,
            "inductor's options",
            ["without freezing"],
        ),
        (
            "{name: a, autocast: bfloat16}",
            lambda config, q: bool(config.autocast and q.compile.get("backend", "inductor")),
            "dynamo",
            ["without autocast"],
        ),
        ("{backend: mine}", lambda _, q: "backend" not in q.compile, "backend mine", []),
        ("aoti", lambda _, q: not (q.runners or q.compile), "AOTInductor", []),
        ("export", lambda _, q: not (q.runners or q.compile), "run_decompositions", []),
    ],
)
def test_each_config_has_its_own_layers(
    block, fails, layer, workarounds, cli, sandbox, monkeypatch
):
    found = blamed_in(block, fails, cli, sandbox, monkeypatch)
    assert (found["layer"], [each["name"] for each in found["workarounds"]]) == (layer, workarounds)
