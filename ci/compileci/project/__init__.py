"""Describes the project under test and its git checkout."""
