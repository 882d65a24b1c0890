"""Estimates the times of tests, and splits the tests into shards."""
