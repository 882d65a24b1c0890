"""Draft an issue with the fields of PyTorch's form for bugs of torch.compile."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from compileci.causes.cause import Cause
from compileci.render.excerpts import excerpt
from compileci.render.markup import block, span
from compileci.upstream.bench import Script
from compileci.upstream.examining import LAYERS, Examination

_BEFORE_FILING = (
    '> A draft for PyTorch\'s form "torch.compile Bug Report". Run the script, search for an '
    "earlier report, and read PyTorch's policy on contributions before you file it."
)
_OF_A_FUZZER = (
    "It was found by varying the inputs of a library's tests, so the form asks for the label "
    "`topic: fuzzer`."
)


@dataclass(frozen=True, kw_only=True)
class Draft:
    """The facts of one issue."""

    cause: Cause
    config: str
    #: Without one, `command` shows the fault.
    examination: Examination | None = None
    script: Script | None = None
    command: str = ""
    #: What should happen, if that is not what eager does.
    expected: str = ""
    is_from_a_fuzzer: bool = False
    #: More sections of plain text, by their headings.
    sections: Mapping[str, str] = field(default_factory=dict)
    #: Stands in for `collect_env`.
    versions: str = ""

    def write(self) -> str:
        """Return the draft in Markdown."""
        script, found = self.script, self.examination
        error = script.error if script else excerpt(self.cause.excerpt) or self.cause.text
        parts = [
            f"# {span(self._title, 150)} under {span(self.config)}",
            _BEFORE_FILING,
            "## Describe the bug",
            *self._describe(),
            "## Error logs",
            block(error, 30),
        ]
        if script and (trace := script.path.with_suffix(".log")).exists():
            parts.append(f"Attach {span(trace.name)}, which is the log of `TORCH_TRACE`.")
        versions = f"{found.environment if found else ''}\n\n{self.versions}".strip()
        return "\n\n".join([*parts, "## Versions", _fence(versions)]) + "\n"

    @property
    def _title(self) -> str:
        """Return the cause, with operators in place of a function that the script lacks."""
        found, text = self.examination, self.cause.text
        if not (found and self.cause.mismatch and self.script and self.script.is_of_a_graph):
            return text
        operators = ", ".join(list(dict.fromkeys(found.graph.operators))[:6])
        return f"mismatch in {operators}: {text.partition(': ')[2]}"

    def _describe(self) -> Iterator[str]:
        script, found = self.script, self.examination
        yield "### To reproduce"
        yield _fence(script.text, "python") if script else _fence(self.command, "sh")
        if script and (data := script.path.with_suffix(".pt")).exists():
            yield f"It loads {span(data.name)} from its own folder. Attach that file."
        if self.is_from_a_fuzzer:
            yield _OF_A_FUZZER
        yield "### Expected"
        yield self.expected or self._describe_expected()
        if found and found.backend:
            yield "### The backend at fault"
            yield _describe_backend(found.backend)
        for heading, text in self.sections.items():
            yield from (f"### {heading}", _fence(text))

    def _describe_expected(self) -> str:
        if not self.cause.mismatch:
            return "It runs, as it does in eager mode."
        text, same = self.script.text if self.script else "", "The same result as in eager mode."
        if "utils.same(" in text:
            return f"{same} The script has default tolerances, and float64 as its baseline."
        if "atol=" in text and " off " in self.cause.text:
            return f"{same} The script sets a tolerance, as no float64 baseline shows the fault."
        return same


def _describe_backend(backend: str) -> str:
    backends = list(LAYERS.values())
    earlier = backends[: backends.index(backend) if backend in backends else 1]
    others = f" It does not with {', '.join(map(span, earlier))}." if earlier else ""
    return f"It fails with the backend {span(backend)}.{others}"


def _fence(text: str, language: str = "text") -> str:
    """Return a text as a fenced block, without shortening it."""
    return block(text, len(text), len(text)).replace("text\n", f"{language}\n", 1)
