"""Reduce failures to causes, and match those with each other and with known failures."""
