"""`compileci diff`: what a change has done to eager results and to compiling."""
