import json

import pytest

from compileci.causes import known
from compileci.common.errors import UsageError
from fakes import failed, ours, passed

CELL = "compile-eager-static"
FILE = f"""\
# Ours, with care.
version: 1
failures:
  # Mended by now.
  - tests: fixed
    cells: {CELL}
    cause: "OSError: old"
    reason: >
      It was
      upstream's.

  # Still there.
  - tests: [still]
    cause: "KeyError: 1 (in ops.py)"
    reason: upstream's  # says who
  - tests: elsewhere
    cause: "OSError: in other cells"
    reason: upstream's
# The end.
"""
RESULTS = [
    *(passed("fixed"), failed("still", "KeyError: 1"), passed("elsewhere")),
    *(failed("t[a: #1]"), failed("t[b]"), failed("flaky", "OSError: x"), passed("flaky")),
]


@pytest.fixture
def accept(cli, sandbox):
    path = sandbox.write("tests/known_failures.yaml", FILE)
    sandbox.write("reports/r.json", json.dumps(ours(*RESULTS, cell=CELL)))

    def call(*arguments):
        code, _, err = cli(
            "accept", sandbox.root / "reports", "--matrix", sandbox.root / "matrix.yaml", *arguments
        )
        assert code == 0, err
        return path.read_text()

    call.path = path
    return call


def entries(text):
    return known.parse("known.yaml", text.replace("reason: ''", "reason: written").encode())


def test_one_entry_a_cause_is_added_what_passes_is_dropped_and_comments_stay(accept):
    text = accept()
    assert [entry.tests for entry in entries(text)] == [
        ["still"],
        ["elsewhere"],
        ["t[a: #1]", "t[b]"],
    ]
    added = entries(text)[-1]
    assert (added.cells, added.torch, added.cause) == (
        [CELL],
        "==2.16.0",
        ["ValueError: boom (in ops.py)"],
    )
    assert all(
        comment in text for comment in ("# Ours", "# Still there.", "# says who", "# The end.")
    )
    assert accept() == text
    assert len(entries(accept("--force"))) == 2


def test_a_new_entry_still_needs_its_reason(accept):
    with pytest.raises(UsageError, match=r"known.yaml:\d+: failures\[2\].reason: say why"):
        known.parse("known.yaml", accept().encode())


@pytest.mark.parametrize(
    "content", [None, "", "# nothing yet\n", "version: 1\nfailures: []\n", "failures:\r\n"]
)
def test_it_starts_from_nothing(accept, content):
    accept.path.unlink() if content is None else accept.path.write_bytes(content.encode())
    assert len(entries(accept())) == 2


def test_a_dry_run_writes_nothing(accept):
    assert accept("--dry-run") == FILE


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("{tests: a, cause: b}", "reason: this key is required"),
        ("{tests: a, cause: b, reason: TODO}", "say why"),
        ("{tests: a, reason: c}", "cause: this key is required"),
        ("{test: a, cause: b, reason: c}", "Did you mean 'tests'"),
        ("{tests: a, cause: b, reason: c, torch: newest}", "not a version range"),
    ],
)
def test_mistakes_in_the_file(entry, message):
    with pytest.raises(UsageError, match=f"known.yaml:2: .*{message}"):
        known.parse("known.yaml", f"failures:\n- {entry}".encode())
