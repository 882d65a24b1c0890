"""The compiled pass, which compiles the chosen calls and holds them against their notes."""
