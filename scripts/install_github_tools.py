#!/usr/bin/env python3
"""Install act, actionlint and GitHub's API description into a folder, for the workflow tests."""

import asyncio
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import rattler

PROGRAMS = ["act=0.2.87", "actionlint=1.7.12"]
DESCRIPTION = "@octokit/openapi@24.0.0"


async def install_programs(folder: Path) -> None:
    """From conda-forge, but without conda, which GitHub's runners lack."""
    machine = rattler.VirtualPackage.detect()
    packages = await rattler.solve(["conda-forge"], PROGRAMS, virtual_packages=machine)
    await rattler.install(packages, folder, show_progress=False)


def main(folder: Path) -> None:
    if not shutil.which("npm"):
        sys.exit("the workflow tests need npm")
    stamp, wanted = folder / "installed.txt", " ".join([*PROGRAMS, DESCRIPTION])
    if stamp.exists() and stamp.read_text() == wanted:
        return
    shutil.rmtree(folder, ignore_errors=True)
    asyncio.run(install_programs(folder))
    with tempfile.TemporaryDirectory() as scratch:
        subprocess.run(["npm", "pack", "--silent", DESCRIPTION], cwd=scratch, check=True)
        with tarfile.open(next(Path(scratch).glob("*.tgz"))) as archive:
            member = archive.extractfile("package/generated/api.github.com.json")
            assert member
            (folder / "api.github.com.json").write_bytes(member.read())
    stamp.write_text(wanted)


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())
