"""A run, its base and trunk's history in; verdicts out."""
