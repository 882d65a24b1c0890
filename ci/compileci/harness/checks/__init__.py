"""The `compile_check` fixture, and each check that it offers."""
