"""Render the results page, which is one HTML file that needs nothing else."""

from compileci.render.page.document import page

__all__ = ["page"]
