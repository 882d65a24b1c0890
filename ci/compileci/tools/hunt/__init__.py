"""`compileci hunt`: vary a suite's saved calls, for the faults that its tests do not reach."""
