"""Whether a statement of a module or a class only binds names. Any other may affect every test."""

from __future__ import annotations

import ast

from compileci.affected.mentions import defaults_of

#: By the last part of their name: functions and decorators that change nothing else.
_PURE = frozenset(
    """
    abs bool bytes complex dict enumerate float frozenset int isinstance len list max min object
    range reversed round set slice sorted str sum tuple zip
    format get items join keys lower replace split strip upper values getenv
    sqrt exp log log2 pow sin cos floor ceil radians product chain
    Path resolve dirname abspath getLogger compile
    TypeVar NewType ParamSpec namedtuple NamedTuple OrderedDict defaultdict deque auto field partial
    tensor array zeros ones full eye arange linspace device Size finfo iinfo is_available
    classmethod staticmethod property setter getter deleter cached_property abstractmethod overload
    override final dataclass unique wraps lru_cache cache contextmanager
    no_grad enable_grad inference_mode unused ignore export
    fixture param approx skip skipIf skipUnless expectedFailure patch
    """.split()  # noqa: SIM905
)
#: With one of these, a fixture is used by tests that do not mention it.
_FIXTURE_KEYWORDS = ("autouse", "name")


def last_name(node: ast.expr) -> str:
    """`c` of `a.b.c` and of `a.b.c(...)`, or nothing."""
    match node:
        case ast.Call(func=ast.Name(id=name) | ast.Attribute(attr=name)):
            return name
        case ast.Name(id=name) | ast.Attribute(attr=name):
            return name
    return ""


def is_known_decorator(decorator: ast.expr) -> bool:
    """Whether it leaves the function to be run by Python, and tells nobody of it."""
    return _is_pure_callee(decorator.func if isinstance(decorator, ast.Call) else decorator)


def only_binds(node: ast.stmt) -> bool:
    """The bodies of functions have been taken out."""
    match node:
        case ast.Import() | ast.Pass() | ast.Expr(value=ast.Constant()):
            return True
        case ast.ImportFrom(module=module, names=names):
            return module != "__future__" and names[0].name != "*"
        case ast.FunctionDef() | ast.AsyncFunctionDef():
            return _are_pure_decorators(node) and all(map(is_pure, defaults_of(node)))
        case ast.ClassDef(bases=bases, keywords=keywords, body=body):
            is_plain = not keywords and all(map(is_pure, bases))
            return is_plain and _are_pure_decorators(node) and all(map(only_binds, body))
        case ast.Assign(targets=targets, value=value):
            return all(map(_is_only_names, targets)) and is_pure(value)
        case ast.AnnAssign(target=target, value=value):
            return _is_only_names(target) and (value is None or is_pure(value))
    return False


def _are_pure_decorators(node: ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef) -> bool:
    return all(is_known_decorator(each) and is_pure(each) for each in node.decorator_list)


def _is_only_names(target: ast.expr) -> bool:
    return not any(isinstance(each, (ast.Attribute, ast.Subscript)) for each in ast.walk(target))


def is_pure(value: ast.expr) -> bool:
    """Whether working it out changes nothing."""
    calls = [each for each in ast.walk(value) if isinstance(each, ast.Call)]
    fixtures = (call for call in calls if last_name(call) == "fixture")
    is_implicit = any(each.arg in _FIXTURE_KEYWORDS for call in fixtures for each in call.keywords)
    return not is_implicit and all(_is_pure_callee(call.func) for call in calls)


def _is_pure_callee(callee: ast.expr) -> bool:
    if isinstance(callee, ast.Attribute) and last_name(callee.value) in ("mark", "patch"):
        return True
    return not isinstance(callee, ast.Call) and last_name(callee) in _PURE
