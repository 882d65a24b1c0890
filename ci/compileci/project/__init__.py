"""The project under test, and its git checkout."""
