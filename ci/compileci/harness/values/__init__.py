"""Look into, copy and compare values: the one walker, the one copier and the tolerances."""
