"""Serve the controller's requests about saved calls. `running/service.py` is the client.

    python -m compileci.harness.services.serving DESCRIPTOR SERVICE FOLDER DEVICE CONFIG_AS_JSON

The socket DESCRIPTOR carries a JSON message on each line. A request is `[method, arguments]`. Any
number of `{"progress": ...}` follow it, and then `{"reply": ...}` or `{"error": traceback}`.
"""

from __future__ import annotations

import faulthandler
import gc
import json
import os
import pkgutil
import resource
import signal
import sys
import traceback
import warnings
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from compileci.harness.runtime import isolation
from compileci.protocol import masking
from compileci.protocol.config import CompileConfig
from compileci.protocol.encoding import to_json

#: Tells the controller how far a request has got, in case the process dies in it.
Tell = Callable[[object], None]
_MEMORY_BYTES = 8 << 30


def limit_memory(device: str) -> None:
    """Keep a varied call from exhausting the machine, as a scalar may be a size."""
    if device == "cpu":
        with suppress(ValueError):  # there is a lower limit already
            resource.setrlimit(resource.RLIMIT_DATA, (_MEMORY_BYTES, _MEMORY_BYTES))


def main(descriptor: str, service: str, folder: str, device: str, config: str) -> None:
    """Make an instance of the class `service`, and call its methods for the controller."""
    connection = int(descriptor)
    os.set_inheritable(connection, False)
    requests, replies = os.fdopen(connection), os.fdopen(os.dup(connection), "w", buffering=1)
    masking.learn_environment()
    faulthandler.enable()
    faulthandler.register(signal.SIGUSR2)
    warnings.simplefilter("ignore")
    gc.disable()
    from compileci.harness.standalone import files

    files.restore_import_path(Path(folder))
    isolation.turn_off_tf32(device)

    def send(key: str, value: object) -> None:
        replies.write(masking.mask_json(to_json({key: value})) + "\n")

    settings = json.loads(config) | {"own_name": ()}
    server = pkgutil.resolve_name(service)(
        CompileConfig(**settings), device, lambda progress: send("progress", progress)
    )
    gc.freeze()
    gc.set_threshold(50_000, 20, 100)
    gc.enable()
    for line in requests:
        method, arguments = json.loads(line)
        try:
            send("reply", getattr(server, method)(**arguments))
        except Exception:
            send("error", traceback.format_exc())
    os._exit(0)


if __name__ == "__main__":
    main(*sys.argv[1:])
