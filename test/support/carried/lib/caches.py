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
