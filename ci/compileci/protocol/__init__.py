"""The records and rules that the controller and the harness share. Standard library only."""
