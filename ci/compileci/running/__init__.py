"""Run tests in an environment, and lose no result whatever happens to them."""
