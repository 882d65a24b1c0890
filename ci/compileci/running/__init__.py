"""Start the user's code in an environment, and lose no result whatever happens to it."""
