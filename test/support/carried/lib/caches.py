import collections
import contextvars
import functools

_table = None
_BY_KEY = {}


def for_lru():
    return "lru"


@functools.cache
def memoised():
    return for_lru()


def for_global():
    return "global"


def lazy_global():
    global _table  # noqa: PLW0603
    if _table is None:
        _table = for_global()
    return _table


def for_dict():
    return "dict"


def _look_up(store, key):
    if key not in store:
        store[key] = for_dict()
    return store[key]


def by_key():
    return _look_up(_BY_KEY, "key")


def remembering(function):
    results = []

    def wrapper():
        if not results:
            results.append(function())
        return results[0]

    return wrapper


@remembering
def decorated():
    return "closure"


def for_object():
    return "object"


class Registry:
    value = None

    def get(self):
        if self.value is None:
            self.value = for_object()
        return self.value


REGISTRY = Registry()


def for_late():
    return "late"


def for_fixture():
    return "fixture"


def for_teardown():
    return "teardown"


def for_shared():
    return "shared"


def fill(shared):
    if not shared:
        shared.append(for_shared())


def for_default():
    return "default"


_DEFAULTS = collections.defaultdict(for_default)


def by_default():
    return _DEFAULTS["key"]


def for_context():
    return "context"


_VARIABLE = contextvars.ContextVar("variable", default=None)


def in_context():
    if _VARIABLE.get() is None:
        _VARIABLE.set(for_context())
    return _VARIABLE.get()


def for_singleton():
    return "singleton"


class Singleton:
    only = None

    def __new__(kind):
        if kind.only is None:
            kind.only = for_singleton()
        return kind.only


def for_file():
    return "saved"
