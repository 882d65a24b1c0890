"""Make a saved call in one tree, so that `compileci diff` can hold it against the other tree's."""
