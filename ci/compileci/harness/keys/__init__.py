"""Make a test's key, the digests of its graphs and inputs by which results are carried over."""
