"""The example connector, built from its own package and installed into a folder of its own."""

import subprocess
import sys
import zipfile
from pathlib import Path
from runpy import run_path

EXAMPLE = Path(__file__).parents[2] / "examples" / "connector"

FakeChhota = run_path(str(EXAMPLE / "tests" / "fake.py"))["FakeChhota"]


def install_example(folder):
    """A wheel of pure Python is installed by unpacking it, which needs no index."""
    build = [sys.executable, "-m", "hatchling", "build", "--target", "wheel", "--directory", folder / "dist"]
    subprocess.run(build, cwd=EXAMPLE, check=True, capture_output=True)
    (wheel,) = (folder / "dist").iterdir()
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(folder / "site")
    return folder / "site"
