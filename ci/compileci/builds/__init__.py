"""From a torch label to an exact build, and from a build to an environment."""
