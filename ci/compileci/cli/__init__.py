"""Parse the command line and run the commands, each in a small module of its own."""
