"""What a function may leave behind for a later test, as one that fills a cache does."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator, Set
from dataclasses import dataclass, field

from compileci.affected.mentions import defaults_of
from compileci.affected.purity import last_name

MEMOISING = re.compile(r"(?i)cache|memo|lazy|once")
_MUTATING = frozenset(
    "add append appendleft clear discard extend insert pop popitem put remove set setdefault "  # noqa: SIM905
    "update register_buffer __setitem__".split()
)
_READING = ("get", "items", "keys", "values")
_CONSTRUCTORS = ("__init__", "__post_init__", "__setstate__")
_OF_THE_CLASS = ("__new__", "__init_subclass__", "__class_getitem__")
#: A file that one test leaves in such a folder is there for the next.
_SHARED_FOLDERS = ("getbasetemp", "gettempdir")


@dataclass
class State:
    """Read from the source, so it errs towards too much."""

    #: Variables and attributes that outlive the call.
    names: set[str] = field(default_factory=set)
    #: Attributes of `self`. They matter if the object outlives the test.
    attributes: set[str] = field(default_factory=set)
    #: An inner function changes a variable of the outer one, as in a decorator that memoises.
    in_closure: bool = False
    #: It changes a default value of its own.
    in_default: bool = False
    changes_an_argument: bool = False


@dataclass(frozen=True)
class Variables:
    """Those of a module."""

    imported: Set[str]
    #: Containers that begin empty.
    empty: Set[str]
    #: Objects that some call has made. Any method may store something there.
    objects: Set[str]
    #: Containers in which looking a key up stores its value.
    filling: Set[str]


def state_of(
    function: ast.FunctionDef | ast.AsyncFunctionDef, module: Variables, *, is_a_method: bool
) -> State:
    """Of an outermost function."""
    nodes, found = list(ast.walk(function)), State()
    declared = {name for each in nodes if isinstance(each, ast.Global) for name in each.names}
    parameters = {each.arg for each in nodes if isinstance(each, ast.arg)}
    assigned = {each.id for each in nodes if isinstance(each, ast.Name) and _is_store(each)}
    inner = [each for each in nodes[1:] if isinstance(each, (ast.FunctionDef, ast.Lambda))]
    in_inner = {id(each) for scope in inner for each in ast.walk(scope)}
    assigned |= {each.name for each in inner if isinstance(each, ast.FunctionDef)}
    receiver, of_the_class = _receiver(function) if is_a_method else (None, False)
    found.names |= declared | _perhaps_filled(function, module)
    found.in_closure = any(isinstance(each, ast.Nonlocal) for each in nodes)
    found.in_default = any(map(is_an_empty_container, defaults_of(function)))
    for node, target in _mutations(nodes):
        root, name = _root_and_name(target)
        if root == receiver and not (of_the_class or "__class__" in ast.unparse(target)):
            found.attributes.update([] if function.name in _CONSTRUCTORS else [name])
        elif root != receiver and (root in parameters or root in assigned - declared):
            found.in_closure |= id(node) in in_inner
            found.changes_an_argument |= root in parameters
        elif root and not (root in module.imported and _is_a_function_of_a_module(node, name)):
            found.names.add(name)
    return found


def _receiver(method: ast.FunctionDef | ast.AsyncFunctionDef) -> tuple[str | None, bool]:
    """Its name for `self` or `cls`, and whether that is the class."""
    decorators = set(map(last_name, method.decorator_list))
    first = [*method.args.posonlyargs, *method.args.args][:1]
    name = first[0].arg if first and "staticmethod" not in decorators else None
    return name, "classmethod" in decorators or method.name in _OF_THE_CLASS or name == "cls"


def _perhaps_filled(
    function: ast.FunctionDef | ast.AsyncFunctionDef, module: Variables
) -> set[str]:
    """What it may store something in through other code."""
    nodes = [node for statement in function.body for node in ast.walk(statement)]
    found = {node.id for node in nodes if isinstance(node, ast.Name)} & module.filling
    found |= module.empty & _handed_on(nodes)
    for callee in (node.func for node in nodes if isinstance(node, ast.Call)):
        if last_name(callee) in _SHARED_FOLDERS:
            found.add(last_name(callee))
        elif isinstance(callee, ast.Attribute) and callee.attr not in _READING:
            found |= {_root_and_name(callee)[0]} & module.objects
    return found


def stored_by(statement: ast.stmt) -> set[str]:
    """The variables and attributes that a module's statement changes, beside those it binds."""
    return {_root_and_name(target)[1] for _, target in _mutations(list(ast.walk(statement)))} - {""}


def calls(name: str, code: ast.AST) -> bool:
    """Whether it calls something of this name."""
    return any(isinstance(each, ast.Call) and last_name(each) == name for each in ast.walk(code))


def is_an_empty_container(value: ast.expr | None) -> bool:
    """Such as `{}`, `[]` or `defaultdict(list)`."""
    match value:
        case ast.Dict(keys=[]) | ast.List(elts=[]):
            return True
        case ast.Call(args=arguments):
            name = last_name(value).lower()
            is_container = name in ("list", "set", "deque") or "dict" in name
            return is_container and (not arguments or name == "defaultdict")
    return False


def _is_store(node: ast.Name | ast.Attribute | ast.Subscript) -> bool:
    return not isinstance(node.ctx, ast.Load)


def _mutations(nodes: list[ast.AST]) -> Iterator[tuple[ast.AST, ast.expr]]:
    for node in nodes:
        match node:
            case ast.Attribute() | ast.Subscript() if _is_store(node):
                yield node, node
            case ast.Call(func=ast.Name(id="setattr"), args=[target, name, _]):
                attribute = name.value if isinstance(name, ast.Constant) else "__dict__"
                yield node, ast.Attribute(target, str(attribute))
            case ast.Call(func=ast.Attribute(value=target, attr=method)):
                is_in_place = method.endswith("_") and not method.endswith("__")
                is_a_result = any(isinstance(each, ast.Call) for each in ast.walk(target))
                if (is_in_place and not is_a_result) or method in _MUTATING:
                    yield node, target


def _root_and_name(target: ast.expr) -> tuple[str, str]:
    """`a` and `c` of `a.b.c[key]`."""
    name = ""
    while isinstance(target, (ast.Attribute, ast.Subscript, ast.Call)):
        name = name or (target.attr if isinstance(target, ast.Attribute) else "")
        target = target.func if isinstance(target, ast.Call) else target.value
    root = target.id if isinstance(target, ast.Name) else ""
    return root, name or root


def _is_a_function_of_a_module(node: ast.AST, name: str) -> bool:
    """As `torch.add(...)` and `nn.init.zeros_(...)` are, and `os.environ.update(...)` is not."""
    is_a_variable = name.isupper() or name.startswith("_") or name in ("environ", "modules", "path")
    return isinstance(node, ast.Call) and not (is_a_variable or MEMOISING.search(name))


def _handed_on(nodes: list[ast.AST]) -> set[str]:
    """The variables that are not merely looked into, so that something else may fill them."""
    looked_into: set[int] = set()
    for node in nodes:
        match node:
            case ast.Subscript(value=value, ctx=ast.Load()) | ast.For(iter=value):
                looked_into.add(id(value))
            case ast.Attribute(value=value, attr=method) if method in _READING:
                looked_into.add(id(value))
            case ast.Compare(comparators=values):
                looked_into.update(map(id, values))
    return {each.id for each in nodes if isinstance(each, ast.Name) and id(each) not in looked_into}
