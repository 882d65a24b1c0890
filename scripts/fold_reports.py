#!/usr/bin/env python3
"""`compileci report`, with Markdown as the default format."""

import importlib.util
import os
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
TOOLS = ROOT / ".nox" / "tools"

if __name__ == "__main__":
    if TOOLS.exists() and Path(sys.prefix) != TOOLS:  # scripts/nox has installed what this needs
        python = str(TOOLS / "bin" / "python")
        os.execv(python, [python, __file__, *sys.argv[1:]])
    if not all(map(importlib.util.find_spec, ["packaging", "pydantic", "yaml"])):
        print("error: run scripts/nox --list once, or pip install this project", file=sys.stderr)
        sys.exit(2)
    sys.path.insert(0, str(ROOT / "ci"))
    from compileci.cli.main import main

    sys.exit(main(["report", "--format=markdown", *sys.argv[1:]]))
