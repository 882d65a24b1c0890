import json
import re
from collections import Counter
from pathlib import Path

import jsonschema
import pytest
import yaml

from compileci.causes import known
from compileci.common.errors import UsageError
from compileci.common.yamlfile import in_range
from compileci.matrix import load
from sandbox import MATRIX

ROOT = Path(__file__).parents[2]


def parse(text):
    return load.parse(Path("matrix.yaml"), text.encode() if isinstance(text, str) else text)


def test_names_leave_out_the_default_label_and_device():
    cells = {cell.name: cell for cell in load.load(ROOT / "matrix.yaml").cells}
    kinds = Counter(cell.config.kind for cell in cells.values() if cell.device != "scalar")
    assert kinds == {"compile": 18 * 4 * 2 - 6 * 4, "script": 8, "trace": 8, "export": 8, "onnx": 4}
    assert [cells[name].torch for name in ("script", "trace-nofuser", "export")] == [
        "previous",
        "previous",
        "nightly",
    ]
    main = cells["compile-inductor-dynamic"]
    assert (main.torch, main.device, main.config.fullgraph) == ("nightly", "cpu", False)
    assert cells["compile-eager-static-fullgraph-stable"].config.fullgraph
    assert cells["compile-inductor-auto-previous-cuda"].torch == "previous"


def test_the_short_name_takes_the_first_label_that_meets_the_requirement():
    matrix = parse(
        MATRIX.replace("shapes: [static, dynamic]}", "shapes: [static, dynamic], requires: <2.17}")
    )
    assert matrix.select(["compile-eager-static"])[0].torch == "stable"
    assert matrix.select(["compile-eager-static-stable-cpu"])[0].name == "compile-eager-static"
    with pytest.raises(UsageError, match=r"needs torch<2\.17"):
        matrix.select(["compile-eager-static-nightly"])


def test_selecting():
    matrix = parse(MATRIX + "exclude: {device: cuda, torch: stable}")
    names = [cell.name for cell in matrix.select(["*eager-static*", "compile-eager-static"])]
    assert names == [
        "compile-eager-static",
        "compile-eager-static-cuda",
        "compile-eager-static-stable",
    ]
    with pytest.raises(UsageError, match="excludes it"):
        matrix.select(["compile-eager-static-stable-cuda"])
    with pytest.raises(UsageError, match="Did you mean 'compile-inductor-dynamic'"):
        matrix.select(["compile-inducter-dynamic"])


def test_unquoted_versions_keep_their_zeros():
    matrix = parse(MATRIX.replace("2.16.0", "2.10") + "python: 3.10")
    assert (matrix.file.torch["stable"].version, matrix.file.python) == ("2.10", "3.10")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("devices:", "devcies:", "matrix.yaml:5: devcies: unknown key. Did you mean 'devices'?"),
        ("variant:", "varient:", ":7: devices.cuda.varient: unknown key. Did you mean 'variant'?"),
        (
            "inductor]",
            "inducter]",
            ":9: configs[0].backend[1]: 'inducter' is not valid. Did you mean 'inductor'?",
        ),
        (
            "fallback: stable",
            "fallback: stabel",
            ":2: torch.nightly.fallback: there is no label 'stabel'. Did you mean 'stable'?",
        ),
        ("2.16.0", "latest", ":3: torch.stable: 'latest' is not a version"),
        ("  stable: 2", "  2.16: 2", "'2.16' cannot be part of a cell's name"),
        (
            "push: [compile-eager-static]",
            "push: [compile-eagr-static]",
            ":12: events.push[0]: no cell is called 'compile-eagr-static'. "
            "Did you mean 'compile-eager-static'?",
        ),
        (
            "suite: tests",
            "suite: tests\nexclude: {torch: stabel}",
            ":14: exclude[0].torch: there is no 'stabel'. Did you mean 'stable'?",
        ),
        ("suite: tests", "suite: tests\nunstable: [{}]", "is empty"),
        (
            "suite: tests",
            "suite: tests\nsuite: other",
            ":14: the key 'suite' is already on line 13",
        ),
        ("suite: tests", "", "suite: this key is required"),
        ("suite: tests", "suite: tests\nversion: 2", "upgrade it to read 2"),
        ("suite: tests", "suite: tests\nsharding: {shards: 0}", "expected 'auto' or a count"),
        ("  cpu:", "\tcpu:", "Indent with spaces"),
        ("packages: ", "packages:\N{NO-BREAK SPACE}", "no-break space"),
        ("[compile-eager-static]", "*-static", "Put quotes around"),
        ("cuda: {variant: cu130}", "cuda:", "a GPU needs a `variant`"),
        ("suite: tests", "suite:\n  path: t\n  compile:\n  # - a.*", ":15: suite.compile: nothing"),
        (
            "suite: tests",
            "suite:\n  path: t\n  compile:\n  - a.*\n  - ! a.b",
            ":17: YAML takes a !",
        ),
        ("suite: tests", "suite: {path: t, compile: [a.*, !a.b]}", "takes a ! at the start"),
        ("suite: tests", "suite: {path: t, args: {device}}", "YAML reads '{device}' as a key"),
        ("suite: tests", "suite:\n  path: t\n  args: {device} -x", "a value with {device}"),
        ("suite: tests", "suite: t\ncompile: a.*", "It belongs under another key"),
        ("suite: tests", "suite: {path: t, requirements: 'six, rich'}", "need a dash each"),
        ("suite: tests", "suite: t\npython: 3.11.4", "minor version, as in 3.11"),
        ("suite: tests", "suite: t\nversion: !!int x", "no valid !!int"),
        ("suite: tests", "suite: t\naffected: !!bool x", "no valid !!bool"),
        ("suite: tests", "<<<<<<< HEAD\nsuite: a\n=======\nsuite: b\n>>>>>>> x", "merge conflict"),
        ("suite: tests", "suite: &a [*a]", "aliases repeat more"),
        ("suite: tests", f"suite: [&a [{'x,' * 400}], &b [{'*a,' * 400}]]", "aliases repeat more"),
        ("channel: nightly", "version: 2.16.0+cu128", "none has cu128"),
        (
            "suite: tests",
            "suite: t\nunstable: {backend: , device: cpu}",
            "backend: nothing follows",
        ),
        ("suite: tests", "suite: t\nexclude: {backend: [], device: cuda}", "must not be empty"),
        ("channel: nightly", "channel: ", "torch.nightly.channel: nothing follows"),
        ("shapes: [static, dynamic]", "shapes: ", "configs[0].shapes: nothing follows"),
        (
            "suite: tests",
            "suite: {path: t, tolerances: {a.b: {atol: 1, dtypes: , reason: r}}}",
            "dtypes: nothing follows",
        ),
    ],
)
def test_a_mistake_gets_its_line_its_key_and_the_nearest_spelling(old, new, message):
    assert old in MATRIX
    with pytest.raises(UsageError, match=re.escape(message)):
        parse(MATRIX.replace(old, new))


def test_an_empty_key_that_cannot_weaken_a_check_counts_as_absent():
    text = MATRIX.replace("suite: tests", "suite: {path: tests, requirements: , args: }")
    assert parse(text + "exclude:\nunstable:\nretry: {times: }").file == parse(MATRIX).file


@pytest.mark.parametrize("line", ["cells: ", "torch: ", "torch: ''", "cells: []"])
def test_an_empty_key_does_not_widen_a_known_failure(line):
    with pytest.raises(UsageError, match=line.partition(":")[0]):
        known.parse("known", f"failures: [{{tests: a, cause: b, reason: c, {line}}}]".encode())


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_is_the_same_matrix(encoding):
    assert parse(MATRIX.replace("\n", "\r\n").encode(encoding)).cells == parse(MATRIX).cells


@pytest.mark.parametrize(
    "content", [b"", b"- a", b"\xff\x00\x01", b"[" * 5000, b"#" * (2 << 20)], ids=range(5)
)
def test_what_is_no_matrix_is_refused(content):
    with pytest.raises(UsageError, match=r"matrix\.yaml"):
        parse(content)


@pytest.mark.parametrize(
    ("version", "versions", "inside"),
    [
        ("2.15.0.dev20260820+cpu", ">=2.15", True),
        ("2.16.0a0+git1", "<2.16", False),
        ("2.14.1+cu130", "==2.14.1", True),
        ("2.15.0.dev20260820", ">=2.15.0.dev20260821", False),
    ],
)
def test_a_nightly_counts_as_the_release_it_leads_to(version, versions, inside):
    assert in_range(version, versions) is inside


def test_the_shipped_schema_is_current_and_tells_right_from_wrong(cli):
    schema = json.loads((ROOT / "matrix.schema.json").read_text())
    assert json.loads(cli("schema")[1]) == schema, "run: compileci schema > matrix.schema.json"
    for text in (MATRIX, (ROOT / "matrix.yaml").read_text()):
        jsonschema.validate(yaml.safe_load(text), schema)
    for wrong in (MATRIX.replace("static", "stattic"), MATRIX + "other: 1"):
        with pytest.raises(jsonschema.ValidationError):
            jsonschema.validate(yaml.safe_load(wrong), schema)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("suite: {path: t, compile: mylib}", "not a dotted name"),
        ("suite: {path: t, compile: '!mylib.f'}", "only takes away"),
        ("suite: {path: t, tolerances: {f: {atol: 1}}}", "reason: this key is required"),
        ("suite: {path: t, requirements: 'six 1'}", "neither a requirement"),
        ("suite: {path: t, skip: {backend: eager}}", "compile-eager-static would run no suite"),
        ("suite:\n  path: t\n  compile:\n  - !mylib.f", "takes a ! at the start"),
        ("suite: t\nproject: .[test]", "list its extras under `extras`"),
        ("suite: t\nsuites: {a: t}", "not both"),
        ("suites: {a: {path: t, cells: scrip}}", "suites.a.cells[0]: no cell is called"),
    ],
)
def test_a_mistake_in_a_suite(text, message):
    with pytest.raises(UsageError, match=re.escape(message)):
        parse(MATRIX.replace("suite: tests", text))


@pytest.mark.parametrize(
    ("configs", "message"),
    [
        ("script", "torch 2.16 has removed torch.jit.script"),
        ("{kind: export, fullgraph: true}", "`fullgraph` is only for the kind compile"),
        ("{shapes: static}", "`backend` is required"),
    ],
)
def test_a_mistake_in_a_config(configs, message):
    with pytest.raises(UsageError, match=re.escape(message)):
        parse(f"torch: {{stable: 2.16.0}}\nconfigs: [{configs}]\nsuite: tests")


def with_configs(blocks):
    return parse(f"torch: {{new: 2.16.0, old: 2.14.1}}\nconfigs: [{blocks}]\nsuite: t")


def test_a_named_config_has_the_words_of_only_the_axes_that_vary():
    matrix = with_configs(
        "{name: amp, shapes: static, autocast: [bfloat16, float16], fullgraph: [false, true]}, "
        "{name: frozen, options: {freezing: true, cpp.simdlen: 1, layout: best}}, "
        "{backend: my_inductor}, aoti"
    )
    configs = {cell.name: cell.config for cell in matrix.cells if cell.torch == "new"}
    assert list(configs) == [
        "compile-amp-bfloat16",
        "compile-amp-float16",
        "compile-amp-fullgraph-bfloat16",
        "compile-amp-fullgraph-float16",
        "compile-frozen",
        "compile-my_inductor-auto",
        "aoti",
    ]
    assert configs["compile-frozen"].backend_options == (
        '{"cpp.simdlen": 1, "freezing": true, "layout": "best"}'
    )
    assert matrix.select(["aoti-old"])[0].torch == "old"


@pytest.mark.parametrize(
    ("blocks", "message"),
    [
        ("{backend: inductor, autocast: bfloat16}", "with `autocast` needs a `name`"),
        ("{name: a, autocast: bf16}", "'bf16' is not valid"),
        ("{name: a, mode: max-autotune, options: {freezing: true}}", "not both"),
        ("{name: a, backend: [eager, inductor], mode: default}", "eager would ignore `mode`"),
        ("{name: a, kind: aoti}", "`name` is only for the kind compile"),
        ("{name: a, mode: default}, {name: a, autocast: float16}", "compile-a is listed twice"),
        ("{name: eager, shapes: [auto, static]}, {backend: eager}", "compile-eager-auto is listed"),
        ("{name: a, mode: max_autotune}", "max-autotune"),
        ("{backend: 'a/../b'}", "is not valid"),
    ],
)
def test_mistakes_in_a_config_that_people_ship(blocks, message):
    with pytest.raises(UsageError, match=re.escape(message)):
        with_configs(blocks)


@pytest.mark.parametrize(
    ("typed", "clean"),
    [
        ("channel: nightly, date: 20261220", "channel: nightly, date: 2026-12-20"),
        ("version: 2.16.0+cu130", "version: 2.16.0"),
    ],
)
def test_a_label_as_people_type_it(typed, clean):
    one, other = (parse(MATRIX.replace("channel: nightly", text)) for text in (typed, clean))
    assert one.file == other.file != parse(MATRIX).file
