"""The guides for whoever runs Ekbaar work as they are typed, and print what they show."""

import re
import shlex
import sys

from ekbaar.core.vault import new_encryption_key
from ekbaar.infra.db.binaries import Account, find_binaries
from ekbaar.infra.db.embedded import EmbeddedCluster, cluster_folder
from ekbaar.infra.db.roles import service_url
from tests.docs.pages import ROOT, blocks, text_of
from tests.docs.terminal import SUPERVISOR, typed
from tests.free_ports import free_port
from tests.long.upgrade.release import extract

END_OF_STEP = "-- end of a step --"


def rehearsal_on_free_ports(installation):
    """The go-live guide, with its settings saved as it says."""
    ports = {"8000": free_port(), "8901": free_port()}
    while ports["8901"] == ports["8000"]:
        ports["8901"] = free_port()
    page = re.sub(r"\b(8000|8901)\b", lambda found: str(ports[found[0]]), text_of("guides/go-live"))
    (installation.folder / "ekbaar.toml").write_text(*blocks(page, "toml"))
    return page, ports


def follow(installation, page, preamble=""):
    """Each step must print what is shown under it, where `...` is any text, or nothing if nothing is shown."""
    steps = re.findall(r"^```sh\n(.*?)^```\n(?:\n```text\n(.*?)^```)?", page, re.S | re.M)
    script = "".join(f"{commands}echo '{END_OF_STEP}'\n" for commands, _ in steps)
    output = typed(installation, "\n".join(["exec 2>&1", SUPERVISOR, preamble, script]))
    for (_, shown), printed in zip(steps, output.split(END_OF_STEP)[:-1], strict=True):
        pattern = ".*".join(re.escape(part.strip("\n")) for part in shown.split("..."))
        assert re.fullmatch(pattern, printed.strip("\n"), re.S), f"Shown:\n{shown}\nPrinted:{printed}"
    return output


def test_the_rehearsal_of_production_pays_a_seller_and_reconciles(installation):
    page, _ = rehearsal_on_free_ports(installation)
    output = follow(installation, page)
    assert re.findall(r"^advice +(\w+)", output, re.M) == ["settings", "standby", "archiving"]


def test_the_upgrade_guide_takes_the_first_releases_database_to_this_version(installation):
    _, ports = rehearsal_on_free_ports(installation)
    installation.environment["EKBAAR_ENCRYPTION_KEYS"] = f'["{new_encryption_key()}"]'
    extract(installation.folder, "src")
    first_release = [sys.executable, ROOT / "tests/long/upgrade/first_release.py"]
    # What the guide says in words: its reader starts a worker, and asks again until the pause is over.
    page = text_of("guides/upgrade").replace(
        "ekbaar recovery status\n",
        "ekbaar worker 2> worker.log &\n"
        """until grep -qs '"working"' worker.log; do sleep 0.2; done\n"""
        "until ekbaar recovery status > status.txt; do sleep 0.2; done; cat status.txt\n",
    )
    installation.start("sandbox", "--port", str(ports["8901"]), until="takes the key")
    with EmbeddedCluster(cluster_folder(installation.data.path)) as cluster:
        installation.output(
            "migrate",
            command=first_release,
            PYTHONPATH=str(installation.folder / "src"),
            EKBAAR_DATABASE_URL=cluster.url,
        )
        installation.environment |= {
            "EKBAAR_DATABASE_URL": service_url(cluster.url),
            "OWNER_URL": cluster.url,
        }
        binaries = find_binaries(Account.for_new_cluster())
        follow(installation, page, f"PATH=$PATH:{shlex.quote(str(binaries))}")
    assert (installation.folder / "before-upgrade.dump").read_bytes().startswith(b"PGDMP")
