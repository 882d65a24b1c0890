"""A matrix as a flat mapping, in which an edit shows however the file is written."""

from __future__ import annotations

import posixpath
from typing import Any

from compileci.matrix.load import DAYS, EVENTS, Matrix, runs_in

#: These keys bear on no verdict. Any other, also one that is added later, is compared.
_NEVER_COMPARED = {"sharding", "hunt", "log_rules"}
#: These are given below by the cells that they come to, or entry by entry.
_EXPANDED = {"torch", "devices", "configs", "exclude", "unstable", "events", "suite", "suites"}


def settings_of(matrix: Matrix) -> dict[str, Any]:
    """Return JSON values by dotted key, such as `suites.tests.timeout`."""
    file, cells = matrix.file, matrix.cells
    found = file.model_dump(mode="json", exclude=_NEVER_COMPARED | _EXPANDED)
    found |= {f"retry.{key}": value for key, value in found.pop("retry").items()}
    found["cells"] = [cell.name for cell in cells]
    found |= {f"events.{event}": [c.name for c in matrix.on(event)] for event in EVENTS + DAYS}
    found["unstable"] = [cell.name for cell in cells if not matrix.blocks(cell)]
    for label, spec in file.torch.items():
        found[f"torch.{label}"] = spec.model_dump(mode="json", exclude_defaults=True)
    for name, device in file.devices.items():
        found[f"devices.{name}"] = device.model_dump(mode="json", exclude_defaults=True)
    for cell in cells:
        if cell.default_torch:
            found[f"configs.{cell.config.name}"] = f"{cell.config.description}; on {cell.torch}"
    for name, suite in file.named_suites.items():
        own = suite.model_dump(mode="json", exclude={"times", "skip"})
        own["path"] = posixpath.normpath(suite.path)
        own["cells"] = [cell.name for cell in cells if runs_in(suite, cell)]
        own["tolerances"] = [
            f"{pattern}: atol {rule.atol:g}, rtol {rule.rtol:g} {' '.join(rule.dtypes)}".rstrip()
            for pattern, rules in suite.tolerances.items()
            for rule in rules
        ]
        found |= {f"suites.{name}.{key}": value for key, value in own.items()}
    return found
