"""What counts as a secret, and that none survives masking."""

import base64
import json
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from compileci.protocol import masking
from compileci.results.plan import Build

TOKEN = "hf_Zq81/kLm+Xw7Rt5Yp3Vn9Bc2Df4Gh6"
PASSWORD = "Grü\\ße'9"


@pytest.fixture(scope="module", autouse=True)
def _environment():
    variables = {
        "HF_TOKEN": TOKEN,
        "DEPLOY_KEY": "first-line-of-a-key\nsecond-line-of-a-key",
        "MIRROR": "https://me:pass@mirror.invalid/simple",
        "TOKENIZERS_PARALLELISM": "not-a-secret-1",
        "CACHE_KEY": "not-a-secret-2",
        "POSTGRES_PASSWORD": "postgres",
        "TOKEN_FILE": f"{__file__}.missing",
        "SMTP_PASSWORD": PASSWORD,
        "ACCOUNT": '{"project": "not-a-secret-3", "private_key_id": "0a1b2c3d4e5f"}',
        "WEIGHTS": "https://h.invalid/w?token=Qu3ry5ecret",
        "WEBHOOK": "https://hooks.invalid/services/T000/B000/XXXX",
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(masking, "_secrets", {})
        patch.setattr(masking, "_spellings", {})
        for name, value in variables.items():
            patch.setenv(name, value)
        masking.learn_environment()
        yield


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (f"401 for {TOKEN}.", "401 for <HF_TOKEN>."),
        (f"'{TOKEN[:12]}...{TOKEN[-13:]}'", "'<HF_TOKEN>...<HF_TOKEN>'"),
        (quote(TOKEN, safe=""), "<HF_TOKEN>"),
        (base64.b64encode(TOKEN.encode()).decode(), "<HF_TOKEN>"),
        (PASSWORD.encode("unicode_escape").decode(), "<SMTP_PASSWORD>"),
        (repr(f'"{PASSWORD}'), "'\"<SMTP_PASSWORD>'"),
        ("0a1b2c3d4e5f", "<ACCOUNT:private_key_id>"),
        ("Qu3ry5ecret", "<WEIGHTS:query1>"),
        ("url: /services/T000/B000/XXXX", "url: /<WEBHOOK>"),
        ("url: /api?access_token=ab", "url: /api?access_token=<masked>"),
        ("E   second-line-of-a-key", "E   <DEPLOY_KEY>"),
        ("at https://you:hunter2@host.invalid/a@b", "at https://host.invalid/a@b"),
        (
            "https://h.invalid/?a=1&X-Amz-Signature=ab",
            "https://h.invalid/?a=1&X-Amz-Signature=<masked>",
        ),
        *((text, text) for text in ("not-a-secret-1 not-a-secret-2", "postgres", __file__)),
        *((text, text) for text in ("not-a-secret-3", "https://host.invalid")),
    ],
)
def test_masking(text, expected):
    assert masking.mask(text) == masking.mask(expected) == expected


@given(st.text(), st.text(), st.integers(10, len(TOKEN)))
def test_a_secret_is_masked_wherever_it_stands_and_wherever_it_is_cut(before, after, length):
    document = json.dumps({"a": [before + TOKEN[:length] + after], "id": TOKEN})
    found = json.loads(masking.mask_json(document, kept=["id"]))
    assert (TOKEN[:10] in found["a"][0], found["id"]) == (False, TOKEN)


@given(st.binary(max_size=9))
def test_so_it_is_in_the_base64_of_a_longer_text(user):
    header = base64.b64encode(user + TOKEN.encode()).decode()
    assert header[-20:-8] not in masking.mask(header)


def test_a_plan_has_no_password_and_a_shard_gets_it_from_its_own_environment():
    index = "https://me:pass@mirror.invalid/simple"
    build = Build(packages={}, python="3", source="test", urls={"torch": f"{index}/t"}, index=index)
    planned = build.with_urls(masking.with_placeholders)
    assert "me:pass" not in planned.model_dump_json()
    assert planned.with_urls(masking.restore_secrets) == build
