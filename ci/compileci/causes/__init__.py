"""From a failure to its cause; known failures; failures outside the tests."""
