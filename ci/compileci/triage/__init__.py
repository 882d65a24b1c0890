"""Turn a run, its base and trunk's history into verdicts."""
