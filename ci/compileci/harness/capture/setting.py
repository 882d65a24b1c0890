"""What both passes are given."""

from __future__ import annotations

import os
import re
import tempfile
from dataclasses import dataclass

import pytest

from compileci.harness.capture.arrays import Store
from compileci.harness.capture.patterns import Matches
from compileci.harness.capture.subjects import Index


@dataclass(frozen=True)
class Setting:
    """It stays the same for a whole process."""

    index: Index
    device: str
    max_compiles: int
    store: Store
    #: Matches a path in a temporary folder.
    temporary: re.Pattern[str]

    @classmethod
    def of(cls, config: pytest.Config, matches: Matches, store: Store) -> Setting:
        """From pytest's options."""
        option = config.option
        folders = [tempfile.gettempdir(), *filter(None, [getattr(option, "basetemp", None)])]
        spellings = {way(f) for f in folders for way in (os.path.abspath, os.path.realpath)}
        temporary = re.compile(rf"(?:{'|'.join(map(re.escape, spellings))})/[^\s'\"]*")
        index = Index(matches.subjects, matches.excluded)
        return cls(index, option.compileci_device, option.compileci_max_compiles, store, temporary)
