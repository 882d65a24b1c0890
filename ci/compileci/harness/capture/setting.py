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
    #: Matches the parts of a temporary path that differ from run to run.
    temporary: re.Pattern[str]

    @classmethod
    def of(cls, config: pytest.Config, matches: Matches, store: Store) -> Setting:
        """From pytest's options."""
        option = config.option
        folders = [tempfile.gettempdir(), *filter(None, [getattr(option, "basetemp", None)])]
        spellings = {way(f) for f in folders for way in (os.path.abspath, os.path.realpath)}
        inside = rf"(?:{'|'.join(map(re.escape, spellings))})(?=/)(?:/(?!{_FILE}){_NAME})*"
        temporary = re.compile(rf"{inside}|\btmp[a-z0-9_]{{8}}\b")
        index = Index(matches.subjects, matches.excluded)
        return cls(index, option.compileci_device, option.compileci_max_compiles, store, temporary)
