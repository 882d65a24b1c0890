"""A judgement in; a comment, a terminal summary or JSON out."""
