"""The engine that compares one call with eager, in six steps.

1. Copy its arguments, so that each side has its own (`values.copying`).
2. Run it, eagerly and compiled (`paired_call`), and eagerly again where needed (`replay`).
3. Observe what came of each run, as an `Outcome` (`observation`, `gradients`).
4. Compare two outcomes, path by path (`comparison`).
5. Drop what is only noise (`noise`; for hunts also `nudging` and `undefined`).
6. Record what is left (`records`).

`PairedCall.check` does the first four. A call that runs inside its test has no copy, and its eager
outcome comes from the eager pass; it joins at step 3.
"""
