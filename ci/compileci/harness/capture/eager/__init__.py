"""The eager pass, which watches the tests' calls of the subjects and takes notes."""
