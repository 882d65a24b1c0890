"""Check a project's existing tests: find the subjects, note their eager calls, compile those."""
