"""The engine that compares one call: copy, run, observe, compare, drop noise, record."""
