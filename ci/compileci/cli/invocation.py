"""Hold what the commands of one process share. Under nox, each session is a command."""

from __future__ import annotations

import atexit
import functools
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from compileci.running.stop import Stop

if TYPE_CHECKING:
    from compileci.builds.resolve import Resolver
    from compileci.running.fork_servers import ForkServers


@dataclass
class Invocation:
    """The state that the commands of one process share, as `arguments.invocation`."""

    #: Shared, so that one signal cancels every session that is still to come.
    stop: Stop = field(default_factory=Stop)

    @functools.cached_property
    def resolver(self) -> Resolver:
        """Return the one resolver of builds, so that all sessions run on the same nightly."""
        from compileci.builds.resolve import Resolver  # slow to import, and few commands need it

        return Resolver()

    @functools.cached_property
    def servers(self) -> ForkServers:
        """Return the one pool of fork servers, so that torch is imported once for all sessions."""
        from compileci.running.fork_servers import ForkServers

        servers = ForkServers()
        atexit.register(servers.close)
        return servers
