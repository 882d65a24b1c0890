"""`compileci speed`: time saved calls, eager against compiled, and against the base."""
