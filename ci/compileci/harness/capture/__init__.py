"""A project's existing tests: find the subjects, record their calls, compare them."""
