"""Runs a cell from start to end: install, plan, run, retry, ask the base, judge."""
