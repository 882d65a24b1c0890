"""What both passes are given."""

from __future__ import annotations

import os
import re
import tempfile
from dataclasses import dataclass

import pytest

from compileci.harness.capture.subjects.index import Index
from compileci.harness.capture.subjects.patterns import Matches
from compileci.harness.values.arrays import Store
from compileci.harness.values.contents import Scope

#: A call whose objects have more parts is not compared. The largest vision models have some 20,000.
_MAX_LEAVES = 200_000
_NAME = r"""[^/\s'"]*"""
#: A last name with an extension. The library may have chosen that one.
_FILE = rf"""{_NAME}\.\w+(?![^\s'"])"""


@dataclass(frozen=True)
class Setting:
    """It stays the same for a whole process."""

    index: Index
    device: str
    max_compiles: int
    store: Store
    #: How far both passes look into a call's objects.
    scope: Scope

    @classmethod
    def of(cls, config: pytest.Config, matches: Matches, store: Store) -> Setting:
        """From pytest's options."""
        option = config.option
        folders = [tempfile.gettempdir(), *filter(None, [getattr(option, "basetemp", None)])]
        spellings = {way(f) for f in folders for way in (os.path.abspath, os.path.realpath)}
        inside = rf"(?:{'|'.join(map(re.escape, spellings))})(?=/)(?:/(?!{_FILE}){_NAME})*"
        temporary = re.compile(rf"{inside}|\btmp[a-z0-9_]{{8}}\b")
        scope = Scope(temporary, _MAX_LEAVES, opens_the_class_of_self=True)
        index = Index(matches.subjects, matches.excluded)
        return cls(index, option.compileci_device, option.compileci_max_compiles, store, scope)
