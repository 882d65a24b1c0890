"""The subjects, limits and store that both passes work with."""

from __future__ import annotations

import os
import re
import tempfile
from dataclasses import dataclass, field

import pytest

from compileci.harness import stash_keys
from compileci.harness.capture.changed_lines import ChangedLines
from compileci.harness.capture.first_runs import FirstRuns
from compileci.harness.capture.subjects.index import SubjectIndex
from compileci.harness.capture.subjects.patterns import SubjectSearch
from compileci.harness.capture.surroundings import Surroundings
from compileci.harness.values.arrays import Store
from compileci.harness.values.contents import Scope

#: A call whose objects have more parts is not compared. The largest vision models have some 20,000.
_MAX_LEAVES = 200_000
_NAME = r"""[^/\s'"]*"""
#: The end of a path, if it has an extension. The library may have chosen that name.
_FILE = rf"""{_NAME}\.\w+(?![^\s'"])"""


@dataclass(frozen=True)
class PassContext:
    """All that a pass is given for the life of its process."""

    index: SubjectIndex
    device: str
    max_compiles: int
    store: Store
    #: How far both passes look into a call's objects.
    scope: Scope
    #: The changed code, in a run with a time limit.
    changes: ChangedLines | None = None
    #: Plain pytest makes no second attempt, and so keeps none.
    first_runs: FirstRuns | None = None
    surroundings: Surroundings = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "surroundings", Surroundings(self.device, self.scope.temporary))

    @classmethod
    def from_options(
        cls, config: pytest.Config, search: SubjectSearch, store: Store
    ) -> PassContext:
        """Make the context from pytest's options."""
        option = config.option
        folders = [tempfile.gettempdir(), *filter(None, [getattr(option, "basetemp", None)])]
        spellings = {resolve(f) for f in folders for resolve in (os.path.abspath, os.path.realpath)}
        in_a_folder = rf"(?:{'|'.join(map(re.escape, spellings))})(?=/)(?:/(?!{_FILE}){_NAME})*"
        temporary = re.compile(rf"{in_a_folder}|\btmp[a-z0-9_]{{8}}\b")
        scope = Scope(
            temporary,
            _MAX_LEAVES,
            opens_the_class_of_self=True,
            digests_given_tensors=not option.compileci_survey,
        )
        index = SubjectIndex(search.subjects, search.excluded)
        search.listeners.append(index.add)
        changes = ChangedLines(option.compileci_changes) if option.compileci_changes else None
        settings = config.stash.get(stash_keys.SETTINGS, None)
        first_runs = FirstRuns(settings.first_runs) if settings else None
        device, max_compiles = option.compileci_device, option.compileci_max_compiles
        return cls(index, device, max_compiles, store, scope, changes, first_runs)
