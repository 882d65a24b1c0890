"""Run the command line as `python -m compileci`."""

import sys

from compileci.cli.main import main

sys.exit(main())
