"""Quote the source lines that a shard's findings point to, since a report is read without them."""

from __future__ import annotations

import itertools
import linecache
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from compileci.causes.cause import every_cause_of
from compileci.protocol import masking
from compileci.results import subjects
from compileci.results.header import Header
from compileci.results.outcomes import Result
from compileci.results.places import Places, without_function

_MAX_LINES, _MAX_WIDTH = 5000, 200
_PLACE = re.compile(r"(.+\.py):(\d{1,9})")


def quote_lines(results: Mapping[str, Result], header: Header, root: Path) -> dict[str, str]:
    """Return the text of each `file:line` that a message may show, as `Header.source` has it."""
    places = Places.of_shards([(str(root), header.checkout)], header.own_packages)
    changed = (
        f"{header.checkout}/{place}"
        for by_subject in header.changed_lines.values()
        for place in itertools.chain(*by_subject.values())
    )
    wanted = dict.fromkeys(itertools.chain(changed, _list_places(results.values(), header)))
    linecache.clearcache()
    found = {}
    for place in itertools.islice(map(without_function, wanted), _MAX_LINES):
        if (parts := _PLACE.fullmatch(place)) and (shown := places.innermost([place])):
            text = linecache.getline(str(root / parts[1]), int(parts[2])).strip()
            found[shown] = masking.mask(text)[:_MAX_WIDTH]
    return found


def _list_places(results: Iterable[Result], header: Header) -> Iterator[str]:
    for result in results:
        for cause in every_cause_of(result):
            callers = cause.error.callers if cause.error else ()
            yield from (header.places.get(cause.subject, ""), *callers[:1], *cause.frames)
        for subject, place in subjects.list_costly_places(result):
            yield from (place, header.places.get(subject, ""))
