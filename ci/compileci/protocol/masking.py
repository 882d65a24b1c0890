"""Keep secrets out of all that gets published. GitHub masks them only in its logs.

A secret is the value of a variable with a telling name, or the credentials in any variable's URL.
Its place is taken by the variable's name in angle brackets, such as `<HF_TOKEN>`.
"""

from __future__ import annotations

import base64
import json
import os
import re
from collections.abc import Collection, Iterable, Iterator
from os.path import commonprefix
from pathlib import Path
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
_FRAGMENT_LENGTH = 10
_USER_IN_URL = re.compile(r"""(?<=://)([^/\s"']+)@""")
_SIGNATURE_IN_URL = re.compile(
    r"(?i)([?&][\w-]{0,40}(?:token|secret|password|signature|credential|key|sig)=)"
    r"""([^&#\s"'<][^&#\s"']*)"""
)
_FIELD_IN_JSON = re.compile(r'"([\w-]+)"\s*:\s*"([^"]+)"')

#: The known secrets by name. One stays here even if a test removes its variable.
_secrets: dict[str, str] = {}
#: The placeholder for each way in which a secret may be written, the longest first.
_spellings: dict[str, str] = {}


def learn_environment(shared: Path | None = None) -> None:
    """Note the secrets that the environment holds now, and add the new ones to a private file."""
    if (new := _learn(_secrets_in_environment())) and shared:
        with shared.open("a") as file:
            file.write(json.dumps(new) + "\n")


def learn_shared(shared: Path) -> None:
    """Note the secrets that other processes have found, as when a conftest loads a `.env`."""
    for line in shared.read_text().split("\n")[:-1] if shared.exists() else ():
        _learn(json.loads(line).items())


def mask(text: str) -> str:
    """Return a text without secrets, or parts of them, and without credentials in its URLs."""
    text = with_placeholders(text)
    if any(
        each[:_FRAGMENT_LENGTH] in text or each[-_FRAGMENT_LENGTH:] in text for each in _spellings
    ):
        # A URL begins like many others. Its path is a spelling of its own.
        forwards = {each: mark for each, mark in _spellings.items() if each[:4] != "http"}
        backwards = {spelling[::-1]: mark[::-1] for spelling, mark in _spellings.items()}
        text = _mask_prefixes(text, forwards)
        text = _mask_prefixes(text[::-1], backwards)[::-1]  # a secret's end is a reversed prefix
    return _SIGNATURE_IN_URL.sub(r"\1<masked>", _USER_IN_URL.sub("", text))


def mask_json(text: str, kept: Collection[str] = ()) -> str:
    """Mask every string in a JSON document, except under the keys in `kept`."""

    def visit(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: each if key in kept else visit(each) for key, each in value.items()}
        if isinstance(value, list):
            return list(map(visit, value))
        return mask(value) if isinstance(value, str) else value

    return text if mask(text) == text else json.dumps(visit(json.loads(text)))


def with_placeholders(text: str) -> str:
    """Replace only whole secrets of the environment, which `restore_secrets` can put back."""
    for spelling, placeholder in _spellings.items():
        text = text.replace(spelling, placeholder)
    return text


def restore_secrets(text: str) -> str:
    """Put this environment's secrets in the place of their names."""
    for name, value in _secrets.items():
        text = text.replace(f"<{name}>", value)
    return text


def split_at_variables(text: str) -> list[str]:
    """Mask a text, and split it into plain text and names of variables in turn, for a script."""
    names = [name for name in _secrets if name.isidentifier()]
    return re.split(f"<({'|'.join(names)})>", mask(text)) if names else [mask(text)]


def holds_a_secret(content: bytes) -> bool:
    """Return whether a whole secret is in a file's content."""
    return any(os.fsencode(spelling) in content for spelling in _spellings)


def list_secret_variables() -> list[str]:
    """Return the names of the environment's variables that are secrets as a whole."""
    return [name for name, value in os.environ.items() if _is_secret(name, value)]


def _learn(secrets: Iterable[tuple[str, str]]) -> dict[str, str]:
    """Note secrets by name, and return those that are new."""
    new = {name: value for name, value in secrets if _secrets.get(name) != value}
    if new:
        _secrets.update(new)
        # Of two variables with one value, the first in the alphabet gives the placeholder.
        names = sorted(new, reverse=True)
        found = {text: f"<{name}>" for name in names for text in _spellings_of(new[name])}
        ordered = sorted((found | _spellings).items(), key=lambda pair: -len(pair[0]))
        _spellings.clear()
        _spellings.update(ordered)
    return new


def _secrets_in_environment() -> Iterator[tuple[str, str]]:
    """Yield the name and value of each secret: a variable, a field of its JSON or part of a URL."""
    for name, value in os.environ.items():
        if _is_secret(name, value):
            yield name, value
        for key, field in _FIELD_IN_JSON.findall(value):
            yield from [(f"{name}:{key}", field)] if _is_secret(key, field) else []
        for number, user in enumerate(_USER_IN_URL.findall(value), start=1):
            yield f"{name}:login{number}", user
            yield f"{name}:password{number}", user.partition(":")[2]
        for number, (_, signature) in enumerate(_SIGNATURE_IN_URL.findall(value), start=1):
            yield f"{name}:query{number}", signature


def _is_secret(name: str, value: str) -> bool:
    """Return whether a variable's name tells of a secret, and its value is no path.

    A path only says where a secret is kept. A key in base64 may begin with a slash too, so a path's
    first folder must exist.
    """
    top = re.match(r"/[^/]+", value)
    is_a_path = top and os.path.exists(top[0])  # noqa: PTH110 - unlike Path's, it never raises
    return bool(_SECRET_NAME.search(name.upper())) and not (is_a_path or name == "PWD")


def _spellings_of(secret: str) -> set[str]:
    """Return each way in which a secret may be written, or none if it is too plain to mask."""
    if _TOO_PLAIN.fullmatch(secret.strip()):
        return set()
    lines = {line.strip() for line in secret.splitlines()}
    found = {secret, *(line for line in lines if len(line) > _FRAGMENT_LENGTH or len(lines) == 1)}
    for text in list(found):
        encoded = os.fsencode(text)
        found |= {unquote(text), quote(encoded), quote_plus(encoded), *_base64_forms(encoded)}
        found |= _quoted_forms(text) | {repr(encoded)[2:-1]}
        found |= {twice for once in _quoted_forms(text) for twice in _quoted_forms(once)}
    return found | set(re.findall(r"^https?://[^/]+/(\S{20,})", secret))


def _quoted_forms(text: str) -> set[str]:
    """Return a text as Python, JSON and pytest's ids quote it."""
    in_an_id = text.encode("unicode_escape").decode()
    return {repr(text)[1:-1], repr(text + '"')[1:-2], json.dumps(text)[1:-1], in_an_id}


def _base64_forms(secret: bytes) -> Iterator[str]:
    """Yield a secret in base64: alone, and as part of a longer text such as `user:password`."""
    yield base64.b64encode(secret).decode()
    for start in range(3):
        whole_triples = secret[start : len(secret) - (len(secret) - start) % 3]
        yield from [base64.b64encode(whole_triples).decode()] if len(whole_triples) > 3 else []


def _mask_prefixes(text: str, placeholders: dict[str, str]) -> str:
    """Replace each run of text with which a secret begins, if it is long enough."""
    for secret, placeholder in placeholders.items():
        position = 0
        while (start := text.find(secret[:_FRAGMENT_LENGTH], position)) >= 0:
            rests = ([text[start : start + len(each)], each] for each in placeholders)
            length = max(len(commonprefix(pair)) for pair in rests)  # noqa: RUF071 - no paths
            text = text[:start] + placeholder + text[start + length :]
            position = start + len(placeholder)
    return text
