"""`compileci init`: the files that another repository needs."""
