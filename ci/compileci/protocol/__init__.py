"""The records that the controller and the test process exchange. Standard library only."""
