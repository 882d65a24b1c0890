"""Keep secrets out of all that gets published. GitHub masks them only in its logs.

A secret is the value of a variable with a telling name, or the login in any variable's URL.
Its place is taken by the variable's name in angle brackets, such as `<HF_TOKEN>`.
"""

from __future__ import annotations

import base64
import json
import os
import re
from collections.abc import Collection, Iterator
from os.path import commonprefix
from typing import Any
from urllib.parse import quote, quote_plus, unquote

_SECRET_NAME = re.compile(
    r"(?:TOKEN|SECRETS?|PASSW(?:OR)?D|PASSPHRASE|CREDENTIALS?|APIKEY|COOKIE|WEBHOOK)(?![A-Z])"
    r"|(?<![A-Z])(?:AUTH|AUTHORIZATION|BEARER|JWT|PAT|PASS|PWD|DSN)(?![A-Z])"
    r"|(?<!CACHE_)(?<![A-Z])KEYS?(?![A-Z])|CONNECTION_STRING"
)
#: Masking a shorter value, or a plain word such as `postgres`, would garble other text.
_TOO_PLAIN = re.compile(r".{0,5}|[a-z]{0,9}", re.DOTALL)
#: Messages shorten long values, so this much of a secret's start or end is masked too.
_FRAGMENT = 10
_USER_IN_URL = re.compile(r"""(?<=://)([^/\s"']+)@""")
_SIGNATURE_IN_URL = re.compile(
    r"(?i)([?&][\w-]{0,40}(?:token|secret|password|signature|credential|key|sig)=)"
    r"""[^&#\s"'<][^&#\s"']*"""
)

#: By name. A secret stays here even if a test removes its variable.
_secrets: dict[str, str] = {}
#: The placeholder for each way in which a secret may be written, the longest first.
_spellings: dict[str, str] = {}


def learn_environment() -> None:
    """Note the secrets that the environment holds now."""
    new = {name: value for name, value in _secrets_in_environment() if _secrets.get(name) != value}
    if new:
        _secrets.update(new)
        found = {
            text: f"<{name}>" for name in sorted(new)[::-1] for text in _ways_to_write(new[name])
        }
        ordered = sorted((found | _spellings).items(), key=lambda pair: -len(pair[0]))
        _spellings.clear()
        _spellings.update(ordered)


def masked(text: str) -> str:
    """Return a text without secrets, or parts of them, and without credentials in its URLs."""
    text = with_placeholders(text)
    if any(each[:_FRAGMENT] in text or each[-_FRAGMENT:] in text for each in _spellings):
        text = _without_starts(text, _spellings)
        backwards = {spelling[::-1]: mark[::-1] for spelling, mark in _spellings.items()}
        text = _without_starts(text[::-1], backwards)[::-1]
    if "://" not in text:
        return text
    return _SIGNATURE_IN_URL.sub(r"\1<masked>", _USER_IN_URL.sub("", text))


def masked_json(text: str, kept: Collection[str] = ()) -> str:
    """Mask every string in a JSON document, except under the keys in `kept`."""

    def visit(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: each if key in kept else visit(each) for key, each in value.items()}
        if isinstance(value, list):
            return list(map(visit, value))
        return masked(value) if isinstance(value, str) else value

    return text if masked(text) == text else json.dumps(visit(json.loads(text)))


def with_placeholders(text: str) -> str:
    """Replace only whole secrets of the environment, which `restored` can put back."""
    for spelling, placeholder in _spellings.items():
        text = text.replace(spelling, placeholder)
    return text


def restored(text: str) -> str:
    """Put this environment's secrets in the place of their names."""
    for name, value in _secrets.items():
        text = text.replace(f"<{name}>", value)
    return text


def split_at_variables(text: str) -> list[str]:
    """Mask a text, and split it into plain text and names of variables in turn, for a script."""
    names = [name for name in _secrets if name.isidentifier()]
    return re.split(f"<({'|'.join(names)})>", masked(text)) if names else [masked(text)]


def holds_a_secret(content: bytes) -> bool:
    """Return whether a whole secret is in a file's content."""
    return any(os.fsencode(spelling) in content for spelling in _spellings)


def _secrets_in_environment() -> Iterator[tuple[str, str]]:
    for name, value in os.environ.items():
        # A path only says where a secret is kept.
        is_a_path = value.startswith("/") and os.path.exists(value)  # noqa: PTH110 - never raises
        if _SECRET_NAME.search(name.upper()) and not (is_a_path or name == "PWD"):
            yield name, value
        for number, user in enumerate(_USER_IN_URL.findall(value), start=1):
            yield f"{name}:login{number}", user
            yield f"{name}:password{number}", user.partition(":")[2]


def _ways_to_write(secret: str) -> set[str]:
    if _TOO_PLAIN.fullmatch(secret.strip()):
        return set()
    lines = {line.strip() for line in secret.splitlines()}
    found = {secret, *(line for line in lines if len(line) > _FRAGMENT or len(lines) == 1)}
    for text in list(found):
        encoded = os.fsencode(text)
        found |= {repr(text)[1:-1], json.dumps(text)[1:-1], unquote(text)}
        found |= {quote(encoded), quote_plus(encoded), base64.b64encode(encoded).decode()}
    return found


def _without_starts(text: str, placeholders: dict[str, str]) -> str:
    """Replace each run of text with which a secret begins, if it is long enough."""
    for secret, placeholder in placeholders.items():
        position = 0
        while (start := text.find(secret[:_FRAGMENT], position)) >= 0:
            rests = ([text[start : start + len(each)], each] for each in placeholders)
            length = max(len(commonprefix(pair)) for pair in rests)  # noqa: RUF071 - no paths
            text = text[:start] + placeholder + text[start + length :]
            position = start + len(placeholder)
    return text
