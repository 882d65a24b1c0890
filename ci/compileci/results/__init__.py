"""The report format, reading it, the plan of a run, and history."""
