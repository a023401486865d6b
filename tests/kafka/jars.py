"""The jars that pom.xml names, fetched once. `python -m tests.kafka.jars` fetches them ahead of the tests."""

import subprocess
import sys
from hashlib import sha256
from pathlib import Path
from tempfile import TemporaryDirectory

_POM = Path(__file__).with_name("pom.xml")
_TOOLS = Path(__file__).parents[2] / ".tools"


def classpath():
    folder = _TOOLS / f"kafka-{sha256(_POM.read_bytes()).hexdigest()[:12]}"
    if not folder.exists():
        sys.stderr.write(f"Fetching Kafka and Debezium with Maven into {folder}.\n")
        _TOOLS.mkdir(exist_ok=True)
        with TemporaryDirectory(dir=_TOOLS) as draft:
            goal = ["dependency:copy-dependencies", f"-DoutputDirectory={draft}/jars"]
            subprocess.run(["mvn", "--batch-mode", "--quiet", "--file", _POM, *goal], check=True)
            Path(draft, "jars").rename(folder)  # Last, so that half a download is not taken for a whole one.
    return f"{folder}/*"


if __name__ == "__main__":
    classpath()
