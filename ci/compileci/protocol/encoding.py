"""Write records as JSON. The controller validates what it reads against the same classes."""

from __future__ import annotations

import dataclasses
import json


def to_json(value: object) -> str:
    """Encode a record, or JSON values that hold records. Anything else is written as its text."""
    return json.dumps(value, default=_to_json_value)


def _to_json_value(value: object) -> object:
    if isinstance(value, (set, frozenset)):
        return sorted(value)
    return vars(value) if dataclasses.is_dataclass(value) else str(value)
