"""The first release's files, taken from Git."""

import subprocess
from pathlib import Path

RELEASE = "3cc605750d3ec01c01fc9ab6fa81acce75091b46"


def extract(folder, *paths):
    archive = subprocess.run(
        ["git", "archive", RELEASE, *paths], cwd=Path(__file__).parents[3], capture_output=True
    )
    assert archive.stdout, f"This clone lacks the first release. Run `git fetch origin {RELEASE}`."
    folder.mkdir(exist_ok=True)
    subprocess.run(["tar", "-x"], input=archive.stdout, cwd=folder, check=True)
    return folder
