"""The test process's side of `compileci graphs`, `blame` and `repro`."""
