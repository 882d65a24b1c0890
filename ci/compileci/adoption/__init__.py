"""Generate the files that `compileci init` gives another repository."""
