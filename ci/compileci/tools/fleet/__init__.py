"""`compileci fleet`: run many libraries' tests on two builds of torch, and compare."""
