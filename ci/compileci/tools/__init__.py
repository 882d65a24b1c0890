"""Commands that are built on the pipeline. No tool imports another."""
