"""What runs the tests for the controller, and tells it each result."""
