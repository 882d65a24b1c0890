"""The process around a call: seeds, modes, clocks, side effects and child processes."""
