"""Traces a failure to its culprit: the build, the layer, and a script that shows it."""
