"""Vary a saved call for a hunt: its sizes, dtypes, layouts, scalars, modes and values."""
