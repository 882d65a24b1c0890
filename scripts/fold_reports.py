#!/usr/bin/env python3
"""`compileci report`, with Markdown as the default format."""

import importlib.util
import os
import sys
from pathlib import Path

if __name__ == "__main__":
    installed = importlib.util.find_spec("compileci") is not None
    program = ["-m", "compileci"] if installed else [str(Path(__file__).with_name("compileci"))]
    os.execv(
        sys.executable, [sys.executable, *program, "report", "--format=markdown", *sys.argv[1:]]
    )
