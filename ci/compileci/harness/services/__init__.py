"""Processes that work on saved calls for `compileci speed` and `compileci hunt`."""
