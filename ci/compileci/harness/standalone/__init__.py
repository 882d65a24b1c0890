"""Write calls as Python that needs only torch and the library: scripts, and saved calls on disk."""
