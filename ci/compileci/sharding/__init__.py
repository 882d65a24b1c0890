"""Tests and timings in, shards out."""
