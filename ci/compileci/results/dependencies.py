"""What the results of a run on trunk rest on. It is a key of the report, and stays in history."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from pydantic import BaseModel, model_validator

from compileci.protocol.footprints import COLLECTING, Footprint

#: Beside `compileci`, so that reading a header does not pay for it.
KEY = "compileci_dependencies"


class _Stored(BaseModel, frozen=True):
    """A `Footprint`, with places in `Dependencies.functions` for its code."""

    code: list[int] = []
    read: list[str] = []
    fixtures: list[str] = []
    is_shared: bool = False
    doubt: str = ""


class Dependencies(BaseModel, frozen=True):
    """Those of one shard. Only the compileci that has written them ever uses them."""

    #: Digests of all that every result rests on, by what a message calls it.
    settings: dict[str, str]
    #: Digests of the environment's variables that the project's code names.
    variables: dict[str, str]
    #: By file or folder that was used, a digest of its content; and the text of generated ones.
    files: dict[str, str]
    texts: dict[str, str]
    #: The checkout's modules that the collection has imported, in order, and all other packages.
    modules: list[str]
    packages: list[str]
    functions: list[str] = []
    #: Many tests have the same, so each owner has a place in this list.
    footprints: list[_Stored] = []
    owners: dict[str, int] = {}

    @model_validator(mode="after")
    def _has_what_it_refers_to(self) -> Dependencies:
        places = {place for each in self.footprints for place in each.code}
        owners = {owner for each in self.footprints for owner in each.fixtures}
        is_whole = (
            places <= set(range(len(self.functions)))
            and set(self.owners.values()) <= set(range(len(self.footprints)))
            and (not self.owners or {COLLECTING, *owners} <= self.owners.keys())
        )
        if not is_whole:
            raise ValueError("it refers to a function or a footprint that it lacks")
        return self

    def with_footprints(self, used: Mapping[str, Footprint]) -> Dependencies:
        """By their owners."""
        functions = sorted(set().union(*(footprint.code for footprint in used.values())))
        places = {key: place for place, key in enumerate(functions)}
        distinct: dict[tuple[Any, ...], int] = {}
        owners = {}
        for owner, each in used.items():
            sets = (map(places.__getitem__, each.code), each.read, each.fixtures)
            fields = (*(tuple(sorted(values)) for values in sets), each.is_shared, each.doubt)
            owners[owner] = distinct.setdefault(fields, len(distinct))
        stored = [_Stored(**dict(zip(_Stored.model_fields, f, strict=True))) for f in distinct]
        update = {"functions": functions, "footprints": stored, "owners": owners}
        return self.model_copy(update=update)


def footprints_of(shards: Iterable[Dependencies]) -> dict[str, Footprint]:
    """By owner."""
    found: dict[str, Footprint] = {}
    for shard in shards:
        unpacked = [
            Footprint(
                code={shard.functions[place] for place in each.code},
                read=set(each.read),
                fixtures=set(each.fixtures),
                is_shared=each.is_shared,
                doubt=each.doubt,
            )
            for each in shard.footprints
        ]
        for owner, place in shard.owners.items():
            found.setdefault(owner, Footprint()).add(unpacked[place])
    return found
