"""The key of a test: digests of its graphs and their inputs, by which results are carried over."""
