"""Vary a saved call for `hunt` and `diff`: sizes, dtypes, layouts, scalars, modes and values."""
