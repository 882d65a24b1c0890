"""Read a hand-written YAML file into a model, and point at the line of each mistake."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, ClassVar, TypeVar, get_args

import yaml
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import Version
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    ValidationError,
    model_validator,
)
from pydantic_core import ErrorDetails, PydanticCustomError

from compileci.common.errors import UsageError, suggest_spelling

MAX_BYTES = 1 << 20
#: The most text that a file's aliases may stand for. Each value counts as 16 bytes more.
_MAX_REPEATED_BYTES = 2 << 20
ANY_KEY = "*"
_CONFLICT = re.compile(rb"(?m)^(?:<{7}|={7}|>{7})(?: .*)?\r?$")
_BANG_HINT = "YAML takes a ! at the start of a value for a tag. Put quotes around the value"

Location = Sequence[str | int]
M = TypeVar("M", bound=BaseModel)


class Section(BaseModel):
    """The base class of a mapping with fixed keys in a YAML file."""

    #: The keys that count as absent if nothing follows them. Any other is then refused: its value
    #: has probably been commented out, and its default might check less or excuse more.
    may_be_empty: ClassVar[Collection[str]] = ()

    model_config = ConfigDict(
        extra="forbid", frozen=True, use_attribute_docstrings=True, allow_inf_nan=False
    )

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, given: Any) -> Any:
        """Refuse unknown keys and keys that lack a value. Drop empty ones that are allowed."""
        if not isinstance(given, dict):
            return given
        for key in given:
            if key not in cls.model_fields:
                hint = suggest_spelling(str(key), cls.model_fields)
                if any(key in each.model_fields for each in _list_inner_sections(cls)):
                    hint = f"It belongs under another key; check its indent. {hint}"
                context = {"key": str(key), "hint": hint}
                raise PydanticCustomError("bad_key", "unknown key. {hint}", context)
            if given[key] is None and not {key, ANY_KEY} & set(cls.may_be_empty):
                message = "nothing follows this key. Give it a value, or delete its line"
                raise PydanticCustomError("bad_key", message, {"key": key})
        return {key: value for key, value in given.items() if value is not None}


def _list_inner_sections(model: type[Section]) -> Iterator[type[Section]]:
    """Yield the sections that a section's keys may hold."""
    waiting: list[Any] = [field.annotation for field in model.model_fields.values()]
    while waiting:
        waiting += get_args(each := waiting.pop())
        if type(each) is type(Section) and issubclass(each, Section):
            yield each


def keep_valid(model: type[M], stored: list[dict[str, Any]]) -> list[M]:
    """Return those of a report's stored entries that are valid, as models.

    An entry that is not valid is dropped, so it excuses and recognises nothing.
    """
    valid = []
    for data in stored:
        with suppress(ValueError):
            valid.append(model.model_validate(data))
    return valid


def one_or_many(item: Any) -> BeforeValidator:
    """Return a validator that lets a list of one item be written without its brackets."""
    return BeforeValidator(
        lambda given: given if isinstance(given, (list, tuple)) else [given],
        json_schema_input_type=item | list[item],
    )


def format_version(newest: int) -> AfterValidator:
    """Return a validator that refuses a later release's file, rather than misread it."""

    def check(version: int) -> int:
        if not 1 <= version <= newest:
            raise ValueError(f"this compileci reads format {newest}; upgrade it to read {version}")
        return version

    return AfterValidator(check)


def _normalize_version_range(text: str) -> str:
    """Check a range of versions, and turn `2.16` into `==2.16.*`.

    A leading `torch` and a variant such as `+cpu` are dropped: a cell has its own variant.
    """
    text = re.sub(r"\+[\w.]+", "", text.strip().removeprefix("torch"))
    if text[:1].isdigit():
        text = "==" + re.sub(r"^\d+(\.\d+)?$", r"\g<0>.*", text)
    try:
        SpecifierSet(text)
    except InvalidSpecifier:
        raise ValueError(f"'{text}' is not a version range such as '>=2.14,<2.16'") from None
    return text


VersionRange = Annotated[str, AfterValidator(_normalize_version_range)]


def is_within(narrow: str, wide: str) -> bool:
    """Return whether one range of versions lies in another, by trying those around each bound."""
    bounds = [
        Version(b.version.removesuffix(".*")) for r in (narrow, wide) for b in SpecifierSet(r)
    ]
    if any(each.is_devrelease for each in bounds):  # trying releases says nothing of nightlies
        return set(SpecifierSet(wide)) <= set(SpecifierSet(narrow))
    samples = ["0", "999", *map(str, bounds)]
    for major, minor, patch in ((each.major, each.minor, each.micro) for each in bounds):
        samples += [f"{major}.{minor}.{patch + step}" for step in (0, 1)]
        samples += [f"{major}.{minor}.{max(patch - 1, 0)}", f"{major}.{max(minor - 1, 0)}.999"]
        samples += [f"{major}.{minor + 1}", f"{major + 1}"]
    return all(in_range(each, wide) for each in samples if in_range(each, narrow))


def in_range(version: str, versions: str) -> bool:
    """Return whether a version lies in a range.

    A nightly or source build counts as the release it leads to, unless the range names a nightly.
    """
    parsed = Version(version)
    return all(
        bound.contains(parsed.public if "dev" in bound.version else parsed.base_version, True)
        for bound in SpecifierSet(versions)
    )


def read(path: Path) -> bytes:
    """Read a file, but no more of it than `Document.parse` needs to refuse it as too large."""
    with path.open("rb") as file:
        return file.read(MAX_BYTES + 1)


class TextLoader(yaml.SafeLoader):
    """A YAML loader that keeps scalars as text, for the model to convert.

    So `2.10` stays 2.10, and `on` stays a word.
    """

    yaml_implicit_resolvers = {
        first: [rule for rule in rules if rule[0].endswith((":null", ":merge"))]
        for first, rules in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def __init__(self, content: bytes | str) -> None:
        super().__init__(content)
        #: The size of the document so far, with aliases written out, and their part of that.
        self._size = self._repeated = 0
        self._size_of_anchor: dict[str, int] = {}

    def compose_node(self, parent: Any, index: Any) -> Any:
        """Refuse a value that starts with `!`, and aliases that stand for too much."""
        event: Any = self.peek_event()  # type: ignore[no-untyped-call]
        size_before, is_an_alias = self._size, isinstance(event, yaml.AliasEvent)
        if (getattr(event, "tag", None) or "").startswith("!"):
            raise yaml.MarkedYAMLError(problem=_BANG_HINT, problem_mark=event.start_mark)
        node = super().compose_node(parent, index)
        if is_an_alias:
            # An anchor has no size yet inside its own value.
            size = self._size_of_anchor.get(str(event.anchor), _MAX_REPEATED_BYTES + 1)
            self._size, self._repeated = self._size + size, self._repeated + size
            if self._repeated > _MAX_REPEATED_BYTES:
                problem = f"aliases repeat more than the limit of {_MAX_REPEATED_BYTES >> 20} MiB"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=event.start_mark)
        else:
            self._size += 16 + len(getattr(event, "value", ""))
            self._size_of_anchor[event.anchor] = self._size - size_before
        return node

    def construct_object(self, node: Any, deep: bool = False) -> Any:
        try:
            return super().construct_object(node, deep)
        except (ValueError, LookupError, AttributeError):
            problem = f"this is no valid !!{node.tag.rpartition(':')[2]}; write it without the tag"
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark) from None

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        """Refuse a key that is there twice."""
        node = super().compose_mapping_node(anchor)
        lines: dict[str, int] = {}
        for key, _ in node.value:
            if (name := str(key.value)) in lines:
                problem = f"the key '{name}' is already on line {lines[name]}"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            lines[name] = key.start_mark.line + 1
        return node


@dataclass(frozen=True)
class Document:
    """A parsed YAML file that still knows the line of each key."""

    name: str
    root: yaml.Node | None
    data: Any

    @classmethod
    def parse(cls, name: str, content: bytes) -> Document:
        """Parse the bytes of the file called `name`."""
        if len(content) > MAX_BYTES:
            raise UsageError(f"{name}: larger than the limit of {MAX_BYTES >> 20} MiB")
        if marker := _CONFLICT.search(content):
            line = content.count(b"\n", 0, marker.start()) + 1
            raise UsageError(f"{name}:{line}: this is the marker of a merge conflict; resolve it")
        try:
            loader = TextLoader(content)
            root = loader.get_single_node()
            data = loader.construct_document(root) if root else None
            return cls(name, root, {} if data is None else data)
        except yaml.MarkedYAMLError as error:
            line = error.problem_mark.line + 1 if error.problem_mark else 1
            problem = ", ".join(filter(None, [error.context, error.problem]))
            hint = _syntax_hint(problem, content.splitlines()[max(0, line - 2) : line])
            raise UsageError(f"{name}:{line}: {problem}.{hint}") from None
        except (yaml.YAMLError, RecursionError) as error:
            raise UsageError(f"{name}: not YAML text in UTF-8: {error}") from None

    def validate(self, model: type[M]) -> M:
        """Return the file as a model, or raise a UsageError that lists its mistakes."""
        try:
            return model.model_validate(self.data)
        except ValidationError as error:
            mistakes = (self._explain(details) for details in error.errors()[:20])
            raise UsageError("\n".join(map(str, mistakes))) from None

    def _explain(self, error: ErrorDetails) -> UsageError:
        """Word one of pydantic's errors. Several words in place of a list may lack their dashes."""
        location, message = _describe_error(error)
        given = self.data
        with suppress(LookupError, TypeError):
            for step in location[:-1]:
                given = given[step]
            if location[-1] == 0 and isinstance(given, str) and re.search(r"[,\s]", given):
                message = f"{message.rstrip('.')}. Several values need a dash each, or [a, b]"
        return self.error_at(location, message)

    def line_of(self, location: Location) -> int:
        """Return the line of a key or, if it is absent, of the nearest key that encloses it."""
        node, line = self.root, self.root.start_mark.line if self.root else 0
        for step in location:
            if isinstance(node, yaml.MappingNode):
                for key, value in node.value:
                    if key.value == step:
                        node, line = value, key.start_mark.line
            elif isinstance(node, yaml.SequenceNode) and isinstance(step, int):
                node = node.value[step]
                line = node.start_mark.line if node else line
        return line + 1

    def error_at(self, location: Location, message: str) -> UsageError:
        """Return an error whose message names the file, the line and the key."""
        line = self.line_of(location)
        path = "".join(
            f"[{s}]" if isinstance(s, int) else f".{s}" for s in location if s != "[key]"
        )
        return UsageError(f"{self.name}:{line}: {path.lstrip('.') or 'the file'}: {message}")


def _syntax_hint(problem: str, lines: list[bytes]) -> str:
    """Return advice on the likely reason for a syntax error in these lines, if there is any."""
    if any("\N{NO-BREAK SPACE}".encode() in line for line in lines):
        return " There is a no-break space here or on the line above; type a plain space."
    if "'\\t'" in problem:
        return " Indent with spaces, not tabs."
    if "scanning a tag" in problem:
        return f" {_BANG_HINT}."
    if any(b"{device}" in line for line in lines[-1:]):
        return " Put quotes around a value with {device}."
    if "mapping values" in problem:
        return (
            " Check this line's indent, and that the key above has a space after its colon. "
            "Put quotes around a value that holds ': '."
        )
    if any(sign in problem for sign in ("an alias", "undefined alias", "block scalar", "'>'")):
        return " Put quotes around a value that starts with * or >."
    return ""


def _describe_error(error: ErrorDetails) -> tuple[Location, str]:
    """Return the location of one of pydantic's errors, and its message in plain words."""
    location, context = error["loc"], error.get("ctx", {})
    match error["type"]:
        case "bad_key":
            return (*location, context["key"]), error["msg"]
        case "literal_error":
            choices = context["expected"].split("'")[1::2]
            return (
                location,
                f"'{error['input']}' is not valid. "
                + suggest_spelling(str(error["input"]), choices),
            )
        case "bool_parsing":
            hint = suggest_spelling(error["input"], ["true", "false"])
            return location, f"'{error['input']}' is not valid. {hint}"
        case "too_short" if not error["input"]:
            return location, "must not be empty"
        case "missing":
            return location, "this key is required"
        case "value_error":
            return location, str(context["error"])
        case "string_type" | "list_type" if isinstance(error["input"], dict) and error["input"]:
            key, value = next(iter(error["input"].items()))
            typed = f"{{{key}}}" if value is None else f"{key}: {value}"
            return location, f"YAML reads '{typed[:200]}' as a key. Put quotes around the value"
        case "model_type" | "dict_type":
            return location, "expected `key: value` pairs"
    shown = f", not '{error['input']}'" if isinstance(error["input"], str) else ""
    return location, f"{error['msg']}{shown}"
