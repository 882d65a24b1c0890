"""Just enough of torch for the runner, which is tested with processes that start in no time."""

from importlib import metadata
from types import SimpleNamespace as Namespace

__version__ = metadata.version("torch")
version = Namespace(git_version=f"commit-of-{__version__}")
backends = Namespace(cpu=Namespace(get_cpu_capability=lambda: "STUB"), cudnn=Namespace())
cuda = Namespace(
    is_available=lambda: False,
    is_initialized=lambda: False,
    manual_seed_all=lambda seed: None,
    _lazy_seed_tracker=Namespace(get_calls=list),
)
default_generator = Namespace(manual_seed=lambda seed: None)


def _setting(value):
    held = [value]
    return (lambda: held[-1]), held.append


get_default_dtype, set_default_dtype = _setting("float32")
is_grad_enabled, set_grad_enabled = _setting(True)
get_num_threads, set_num_threads = _setting(1)
are_deterministic_algorithms_enabled, use_deterministic_algorithms = _setting(False)


def get_device_module(device):
    return cuda


def tensor(values):
    return Namespace(tolist=lambda: values)


def arange(end):
    return Namespace(sum=lambda: Namespace(item=lambda: sum(range(end))))
