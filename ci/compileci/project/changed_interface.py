"""Name the changes that callers can notice though no test's call shows them, as a new default."""

from __future__ import annotations

import ast
from collections.abc import Collection, Iterator

from compileci.project.changed_code import ComparedParts, Function, Part, used_names


def list_interface_changes(parts: ComparedParts, moved: Collection[str]) -> Iterator[str]:
    """Describe a file's public functions that are gone or called otherwise, and its public names.

    `moved` has the names of the functions that any changed file has gained.
    """
    old, new = _public_functions(parts.old), _public_functions(parts.new)
    for name, before in old.items():
        if name in new:
            yield from (f"{name} {each}" for each in _compare_parameters(before, new[name]))
        elif before.name not in {*moved, *parts.rebound_names, *parts.added_names}:
            yield f"{name} is gone"
    # A function that uses such a name counts as changed, and so is compared or listed.
    used = {n for _, part in parts.new if isinstance(part, Function) for n in used_names(part)}
    for name in sorted(parts.reassigned_names - used):
        if not name.startswith("_"):
            yield f"{name} is defined otherwise"


def _public_functions(parts: list[Part]) -> dict[str, Function]:
    return {
        f"{owner.name}.{part.name}" if owner else part.name: part
        for owner, part in parts
        if isinstance(part, Function) and not (owner and owner.name.startswith("_"))
        if not part.name.startswith("_") or (owner and part.name.endswith("__"))
    }


def _compare_parameters(before: Function, after: Function) -> Iterator[str]:
    old, new = _defaults_by_parameter(before.args), _defaults_by_parameter(after.args)
    for name, default in old.items():
        if name not in new:
            yield f"has no parameter {name}"
        elif default is not None and default != new[name]:
            yield f"has {new[name] or 'nothing'} as the default of {name}, and had {default}"
    then, now = ([a.arg for a in (*f.args.posonlyargs, *f.args.args)] for f in (before, after))
    if any(now[at : at + 1] != [name] for at, name in enumerate(then) if name in new):
        yield "takes its parameters in another order"


def _defaults_by_parameter(parameters: ast.arguments) -> dict[str, str | None]:
    positional = [*parameters.posonlyargs, *parameters.args]
    padding = [None] * (len(positional) - len(parameters.defaults))
    defaults = [*padding, *parameters.defaults, *parameters.kw_defaults]
    return {
        parameter.arg: ast.unparse(default) if default else None
        for parameter, default in zip([*positional, *parameters.kwonlyargs], defaults, strict=True)
    }
