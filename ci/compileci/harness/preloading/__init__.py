"""Test processes that are forked from one in which torch has been imported."""
