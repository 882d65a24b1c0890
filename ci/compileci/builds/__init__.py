"""Resolves a torch label to an exact build, and makes an environment for that build."""
