"""Links to the commits of PyTorch between two builds."""

from __future__ import annotations

import os
import re

import requests
from packaging.version import Version

_COMPARE = "https://github.com/pytorch/pytorch/compare"
_HASH = "[0-9a-f]{40}"


def link_commit_range(builds: dict[str, str | None]) -> tuple[str | None, str]:
    """Return a link to the commits between two builds, and a remark if the link needs one.

    `builds` maps each of the two versions to its commit. The link is None if a nightly has none.
    """
    ends, remark = [], ""
    for version in sorted(builds, key=Version):
        commit = builds[version] or ""
        if not Version(version).is_devrelease:
            ends.append(commit if re.fullmatch(_HASH, commit) else f"v{version}")
        elif not re.fullmatch(_HASH, commit):
            return None, f"torch {version} does not record its commit"
        elif source := _find_commit_on_main(commit):
            ends.append(source)
        else:
            ends.append(commit)
            remark = (
                "GitHub could not be asked, so this may compare commits of the nightly branch; "
                "the message of each names its commit on main"
            )
    return f"{_COMPARE}/{ends[0]}...{ends[1]}", remark


def _find_commit_on_main(commit: str) -> str | None:
    """Return the commit on main that a nightly's commit copies, or None if GitHub cannot be asked.

    The message of a commit of the nightly branch names it. Any other commit is returned as it is.
    """
    api = os.environ.get("GITHUB_API_URL") or "https://api.github.com"
    token = os.environ.get("GITHUB_TOKEN")
    try:
        response = requests.get(
            f"{api.rstrip('/')}/repos/pytorch/pytorch/commits/{commit}",
            headers={"Authorization": f"Bearer {token}"} if token else {},
            timeout=10,
        )
        response.raise_for_status()
        match = re.match(
            rf"\S+ nightly release \(({_HASH})\)", response.json()["commit"]["message"]
        )
    except (requests.RequestException, KeyError, TypeError):
        return None
    return match[1] if match else commit
