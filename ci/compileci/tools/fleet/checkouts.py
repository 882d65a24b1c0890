"""Check a fleet's project out into the cache, where no other project's settings lie above it."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from compileci.common import cache, files
from compileci.project.git import Checkout
from compileci.tools.fleet.listing import Member


@contextmanager
def open_checkout(member: Member) -> Iterator[Checkout]:
    """Yield a checkout of the project's ref, which no other run uses meanwhile."""
    entry = cache.CacheEntry("checkouts", f"{member.name}-{files.digest(member.repo)[:8]}")
    with entry.in_use() as folder, cache.lock(entry.lock_file("make")):
        yield Checkout.fetch(member.repo, member.ref, folder / member.name)
    cache.trim(entry.kind)
