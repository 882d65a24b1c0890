"""Flatten a matrix into a mapping, in which an edit shows however the file is written."""

from __future__ import annotations

import posixpath
from typing import Any

from compileci.matrix.load import DAYS, EVENTS, Matrix, runs_in

#: Keys that bear on no verdict. Any other, also one that is added later, is compared.
_NEVER_COMPARED = {"sharding", "hunt", "log_rules"}
#: Keys that `flatten_settings` gives as the cells that they expand to, or entry by entry.
_EXPANDED = {"torch", "devices", "configs", "exclude", "unstable", "events", "suite", "suites"}


def flatten_settings(matrix: Matrix) -> dict[str, Any]:
    """Return JSON values by dotted key, such as `suites.tests.timeout`."""
    file, cells = matrix.file, matrix.cells
    settings = file.model_dump(mode="json", exclude=_NEVER_COMPARED | _EXPANDED)
    settings |= {f"retry.{key}": value for key, value in settings.pop("retry").items()}
    settings["cells"] = [cell.name for cell in cells]
    settings |= {
        f"events.{event}": [c.name for c in matrix.cells_for(event)] for event in EVENTS + DAYS
    }
    settings["unstable"] = [cell.name for cell in cells if not matrix.blocks(cell)]
    for label, spec in file.torch.items():
        settings[f"torch.{label}"] = spec.model_dump(mode="json", exclude_defaults=True)
    for name, device in file.devices.items():
        settings[f"devices.{name}"] = device.model_dump(mode="json", exclude_defaults=True)
    for cell in cells:
        if cell.default_torch:
            settings[f"configs.{cell.config.name}"] = f"{cell.config.description}; on {cell.torch}"
    for name, suite in file.named_suites.items():
        values = suite.model_dump(mode="json", exclude={"times", "skip"})
        values["path"] = posixpath.normpath(suite.path)
        values["cells"] = [cell.name for cell in cells if runs_in(suite, cell)]
        values["tolerances"] = [
            f"{pattern}: atol {rule.atol:g}, rtol {rule.rtol:g} {' '.join(rule.dtypes)}".rstrip()
            for pattern, rules in suite.tolerances.items()
            for rule in rules
        ]
        settings |= {f"suites.{name}.{key}": value for key, value in values.items()}
    return settings
