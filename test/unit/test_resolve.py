import datetime
import platform

import pytest

from compileci.builds.environments import THIS_PYTHON
from compileci.builds.resolve import BuildRequest, Resolver, resolve
from compileci.common.errors import IndexUnreachableError, SetupError
from compileci.matrix.schema import TorchSpec


def build(pin=None, **spec):
    spec = TorchSpec(**({"channel": "nightly"} | spec))
    return resolve(BuildRequest(spec, (("torchvision", pin),), THIS_PYTHON, "cpu"))


def days(found):
    return tuple(int(version.partition("+")[0][-2:]) for version in found.packages.values())


def test_the_newest_torch_without_a_torchvision_is_passed_over(index):
    index.add_night(1)
    index.add_night(4)
    index.add("torch", "2.17.0.dev20261205+cpu")
    assert days(build()) == (4, 4)


def test_a_torchvision_that_pins_yesterdays_torch(index):
    index.add("torch", "2.17.0.dev20261203+cpu")
    index.add_night(4, pins=3)
    assert days(build()) == (3, 4)


def test_a_lower_bound_gives_the_torchvision_of_the_same_day(index):
    for day in (1, 2, 3):
        index.add("torch", f"2.17.0.dev2026120{day}+cpu")
        index.add("torchvision", f"0.30.0.dev2026120{day}+cpu", ["torch (>=2.14.0)"], pep658=False)
    assert days(build()) == (3, 3)
    assert days(build(date=datetime.date(2026, 12, 2))) == (2, 2)
    assert days(build(pin="0.30.0.dev20261201")) == (3, 1)


def test_versions_are_not_sorted_as_text_and_foreign_wheels_are_ignored(index):
    index.add("torchvision", "0.30.0.dev20261101+cpu", ["torch"])
    index.add("torch", "2.9.0.dev20261102+cpu")
    index.add("torch", "2.10.0.dev20261103+cpu")
    index.add("torch", "2.10.0.dev20261104+cu130")
    index.add("torch", "2.10.0.dev20261105+cpu", tag="cp36-cp36m-win_amd64")
    index.add("torch", "2.11.0+cpu")
    found = build()
    assert found.packages["torch"] == "2.10.0.dev20261103+cpu"
    assert "%2Bcpu" in found.urls["torch"]


def test_a_missing_day_is_an_error_and_no_reason_to_fall_back(index):
    index.add_night(1)
    with pytest.raises(SetupError, match="lists no torch of 2026-12-02") as caught:
        build(date=datetime.date(2026, 12, 2))
    assert not isinstance(caught.value, IndexUnreachableError)


def test_a_label_resolves_once_a_run(index):
    index.add_night(1)
    resolver, wanted = (
        Resolver(),
        BuildRequest(TorchSpec(channel="nightly"), (), THIS_PYTHON, "cpu"),
    )
    first = resolver.resolve(wanted)
    index.add_night(2)
    assert resolver.resolve(wanted) == first != Resolver().resolve(wanted)


@pytest.mark.parametrize("channel", ["release", "test"])
def test_releases_come_with_their_own_torchvision_and_a_hash(index, channel):
    for torch, vision in [("2.12.1", "0.27.1"), ("2.13.0", "0.28.0")]:
        index.add("torch", f"{torch}+cpu", channel=channel)
        index.add("torchvision", f"{vision}+cpu", [f"torch=={torch}"], channel=channel)
    found = build(channel=channel, version="2.12.1")
    assert found.packages == {"torch": "2.12.1+cpu", "torchvision": "0.27.1+cpu"}
    assert found.urls["torch"].startswith(index.origin)
    assert "#sha256=" in found.urls["torch"]


def test_a_hiccup_is_retried_and_an_outage_is_unreachable(index):
    index.add_night(1)
    index.failures = [503]
    assert days(build()) == (1, 1)
    index.failures = [403]
    with pytest.raises(IndexUnreachableError):
        build()


def test_off_means_no_request_and_a_password_stays_out_of_messages(index, monkeypatch):
    monkeypatch.setenv("COMPILECI_TORCH_INDEX", "off")
    with pytest.raises(IndexUnreachableError):
        build()
    assert index.requests == []
    monkeypatch.setenv("COMPILECI_TORCH_INDEX", index.url.replace("://", "://me:secret@"))
    with pytest.raises(IndexUnreachableError) as caught:
        build()
    assert "secret" not in f"{caught.value} {caught.value.log}"


@pytest.fixture
def indexes(index, monkeypatch, tmp_path):
    """PyTorch's index, and the default one beside it."""
    monkeypatch.setenv("UV_DEFAULT_INDEX", index.default_url)
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path))
    return index


def test_a_package_that_the_index_does_not_list_is_no_outage(indexes):
    indexes.add_night(1)
    wanted = BuildRequest(TorchSpec(channel="nightly"), (("scatter", None),), THIS_PYTHON, "cpu")
    indexes.add("scatter", "2.0", ["torch==2.16.0"], channel="default", code="pass")
    with pytest.raises(SetupError, match="does not list scatter") as caught:
        resolve(wanted)
    assert not isinstance(caught.value, IndexUnreachableError)


def test_such_a_package_comes_from_the_default_index_where_it_fits(indexes):
    indexes.add_night(1)
    for version, needs in [("1.0", "torch>=2"), ("2.0", "torch==2.16.0")]:
        indexes.add("scatter", version, [needs], channel="default", code="pass")
    found = resolve(
        BuildRequest(TorchSpec(channel="nightly"), (("scatter", None),), THIS_PYTHON, "cpu")
    )
    assert (found.packages["scatter"], list(found.urls)) == ("1.0", ["torch"])


def test_a_variant_that_the_index_does_not_have_is_no_outage(index):
    index.add_night(1)
    with pytest.raises(SetupError, match="has no variant 'cu999'") as caught:
        resolve(BuildRequest(TorchSpec(channel="nightly"), (), THIS_PYTHON, "cu999", "cuda"))
    assert not isinstance(caught.value, IndexUnreachableError)


def test_a_date_before_the_oldest_nightly_says_how_many_are_kept(index):
    index.add_night(5)
    with pytest.raises(SetupError, match="keeps only the last 60 nightlies"):
        build(date=datetime.date(2026, 9, 1))


@pytest.mark.parametrize(
    ("needs", "variant", "works"),
    [
        (["nvidia-cublas"], "cu126", True),
        (["nvidia-cublas"], "rocm7.2", False),
        ([], "cu126", False),
    ],
)
def test_the_default_index_ignores_the_variant(indexes, capfd, needs, variant, works):
    indexes.add("torch", "2.16.0", needs, channel="default")
    indexes.add("nvidia_cublas", "1.0", channel="default", code="pass")
    indexes.links["/simple/nvidia-cublas/"] = indexes.links["/simple/nvidia_cublas/"]
    found = Resolver().resolve(
        BuildRequest(TorchSpec(version="2.16.0"), (), THIS_PYTHON, variant, "cuda")
    )
    if works:
        assert "has no cu126 variant" in capfd.readouterr().err
    assert ("would run on another device" not in str(found)) == works


@pytest.mark.thorough
@pytest.mark.parametrize("spec", [TorchSpec(version="2.16.0"), TorchSpec(channel="nightly")])
def test_a_python_without_a_wheel_is_replaced_unless_the_matrix_names_it(indexes, spec):
    tag = f"cp312-cp312-manylinux_2_17_{platform.machine()}"
    indexes.add("torch", "2.16.0", channel="default", tag=tag)
    indexes.add("torch", "2.17.0.dev20261201+cpu", tag=tag)
    assert resolve(BuildRequest(spec, (), "3.10", "cpu", any_python=True)).python == "3.12"
    with pytest.raises(SetupError, match=r'no wheel for Python 3.10; write `python: "3.12"`'):
        resolve(BuildRequest(spec, (), "3.10", "cpu"))


@pytest.mark.parametrize("channel", ["release", "default"])
@pytest.mark.parametrize(("torch", "audio"), [("2.10.0", "2.10.0"), ("2.12.0", "2.11.0")])
def test_torchaudio_fits_its_torch_though_it_no_longer_says_so(indexes, channel, torch, audio):
    indexes.add("torch", torch, channel=channel)
    indexes.add("torchaudio", "2.10.0", ["torch==2.10.0"], channel=channel, code="pass")
    indexes.add("torchaudio", "2.11.0", channel=channel, code="pass")
    wanted = BuildRequest(TorchSpec(version=torch), (("torchaudio", None),), THIS_PYTHON, "cpu")
    assert resolve(wanted).packages == {"torch": torch, "torchaudio": audio}
