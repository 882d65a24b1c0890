"""matrix.yaml, and the cells that it expands to."""
