"""Read matrix.yaml, and expand it into cells."""
