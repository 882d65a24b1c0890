"""Find the subjects: the functions and modules that the `compile` patterns match."""
