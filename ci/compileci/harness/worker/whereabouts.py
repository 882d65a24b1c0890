"""Find out where an error arose, so that it can be told from similar ones in the base's run."""

from __future__ import annotations

from contextlib import suppress

import pytest

from compileci.harness import stash_keys
from compileci.harness.calls import origins
from compileci.harness.runtime import isolation
from compileci.harness.spec import Mismatch
from compileci.harness.worker import comparisons, entries, frames, statements


def locate_error(error: BaseException, item: pytest.Item) -> origins.Origin:
    """Return the parts of an error's origin that come from its traceback.

    An error in a subject is known by its call, so it gets no statement of the test.
    """
    found = origins.Origin()
    record = error.record if isinstance(error, Mismatch) else None
    subject = record.subject if record else origins.origin_of(error).get("subject")
    # Looking into a broken test's variables must not cost its result.
    with suppress(Exception), isolation.quietly():
        if subject in (None, "<lambda>"):
            found["statement"] = entries.clip(statements.describe_statements(error, item))
        if not subject and (assertion := statements.rewritten_assertion(error)):
            found["assertion"] = entries.clip(assertion)
        if not record and (functions := statements.functions_near(error)):
            found["functions"] = functions
        if not subject and (compared := comparisons.describe_differences(error)):
            found["comparisons"] = [(item, entries.clip(text)) for item, text in compared]
    with suppress(Exception):
        found["frames"] = [entries.clip(frame) for frame in _list_frames(error, subject, item)]
    if "callers" in origins.origin_of(error):  # those lines are not where it has failed
        found["statement"] = ""
        if record:
            found["frames"] = []
    return found


def _list_frames(error: BaseException, subject: str | None, item: pytest.Item) -> list[str]:
    """Return an error's frames, which for an error in a subject begin at its definition.

    The definitions of the subjects of `compile` patterns are in the report's header instead.
    """
    checker = item.stash.get(stash_keys.CHECKER, None)
    job = checker.failed_request if checker else None
    if job and job.name == subject and job.place:
        return [job.place, *frames.list_frames(error, only_in_the_call=True)]
    search = item.config.stash.get(stash_keys.SEARCH, None)
    is_matched = bool(search and any(each.name == subject for each in search.subjects))
    return frames.list_frames(error, only_in_the_call=is_matched)
