"""Run compileci with real torch. Builds are installed into the user's own compileci cache."""

import os
from pathlib import Path
from unittest import mock

import other_python

from compileci.builds import environments
from compileci.builds.resolve import BuildRequest, resolve
from compileci.matrix.schema import TorchSpec
from sandbox import CELL, Sandbox

ROOT = Path(__file__).parents[2]
#: The start of a matrix with the newer of the two builds.
STABLE = "torch: {stable: 2.16.0}\npackages: [torchvision]\n"


class RealSandbox(Sandbox):
    """A sandbox whose cells run on the builds that their matrix names."""

    def __init__(self, folder):
        super().__init__(folder)
        del self.env["COMPILECI_CACHE_DIR"], self.env["PYTHONPATH"]
        self.env |= {name: value for name, value in os.environ.items() if "COMPILECI_" in name}

    def use_other_python(self):
        """Return the line of a matrix that picks the other Python, and put that on the path.

        The older build always runs on it, so two builds cover two Pythons.
        """
        self.env["PATH"] = other_python.search_path()
        return f'python: "{other_python.VERSION}"\n'

    def oldest(self):
        """Return the start of a matrix with the older of the two builds."""
        return self.use_other_python() + "torch: {oldest: 2.14.1}\npackages: [torchvision]\n"

    def run_arguments(self, *arguments, cell=CELL, workers=1):
        return ["run", cell, f"--workers={workers}", *arguments]

    def run_script(self, script):
        """Run a standalone script on the stable build, with the project and without compileci."""
        return self.call(stable_python(), script, PYTHONPATH=str(self.root))


def stable_python():
    """Return the interpreter of the newer build, after installing it if need be."""
    companions = (("torchvision", None),)
    wanted = BuildRequest(TorchSpec(version="2.16.0"), companions, environments.THIS_PYTHON, "cpu")
    index = {"COMPILECI_TORCH_INDEX": os.environ.get("COMPILECI_TORCH_INDEX", "off")}
    with (
        mock.patch.dict(os.environ, index),
        environments.open_managed(resolve(wanted)) as environment,
    ):
        return environment.python
