"""`compileci schema`: print the JSON Schema of matrix.yaml."""

from __future__ import annotations

import argparse
import json

from compileci.cli import output
from compileci.common.errors import Exit
from compileci.matrix.schema import MatrixFile


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Editors use it to complete and check matrix.yaml."


def execute(_arguments: argparse.Namespace) -> Exit:
    draft = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    output.emit(json.dumps(draft | MatrixFile.model_json_schema(), indent=1) + "\n")
    return Exit.OK
