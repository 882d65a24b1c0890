"""A project's existing tests: find the subjects, note their eager calls, then compile those."""
