"""Times saved calls for `compileci speed`: eager against compiled, and against the base."""
