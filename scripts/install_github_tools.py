#!/usr/bin/env python3
"""Install act, actionlint and GitHub's API description into a folder, for the workflow tests."""

import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

PROGRAMS = ["act=0.2.87", "actionlint=1.7.12"]
DESCRIPTION = "@octokit/openapi@24.0.0"


def main(folder: Path) -> None:
    conda = next(filter(None, map(shutil.which, ["micromamba", "mamba", "conda"])), None)
    if not (conda and shutil.which("npm")):
        sys.exit("the workflow tests need npm, and one of micromamba, mamba and conda")
    stamp, wanted = folder / "installed.txt", " ".join([*PROGRAMS, DESCRIPTION])
    if stamp.exists() and stamp.read_text() == wanted:
        return
    shutil.rmtree(folder, ignore_errors=True)
    channel = ["--override-channels", "--channel=conda-forge"]
    subprocess.run([conda, "create", "-qy", f"--prefix={folder}", *channel, *PROGRAMS], check=True)
    with tempfile.TemporaryDirectory() as scratch:
        subprocess.run(["npm", "pack", "--silent", DESCRIPTION], cwd=scratch, check=True)
        with tarfile.open(next(Path(scratch).glob("*.tgz"))) as archive:
            member = archive.extractfile("package/generated/api.github.com.json")
            assert member
            (folder / "api.github.com.json").write_bytes(member.read())
    stamp.write_text(wanted)


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())
