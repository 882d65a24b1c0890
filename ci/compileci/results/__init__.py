"""Read and write what is stored: reports, plans, history and hunts."""
