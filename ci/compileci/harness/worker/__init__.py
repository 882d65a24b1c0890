"""Run tests for the controller, and tell it each result."""
