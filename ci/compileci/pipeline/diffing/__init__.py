"""Hold the calls that run changed code against the base: for `diff`, and for a comment."""
