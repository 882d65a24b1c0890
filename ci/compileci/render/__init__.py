"""Render results for readers: the comment, the terminal's summary, JSON and the page."""
