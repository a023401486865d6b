"""The pages for whoever runs Ekbaar work as they are typed."""

import re

from tests.docs.pages import blocks, text_of
from tests.docs.terminal import SUPERVISOR, typed
from tests.free_ports import free_port


def test_the_rehearsal_of_production_pays_a_seller_and_reconciles(installation):
    page = text_of("rehearsal")
    api_port = sandbox_port = free_port()
    while sandbox_port == api_port:
        sandbox_port = free_port()
    ports = {"8000": api_port, "8901": sandbox_port}
    page = re.sub(r"\b(8000|8901)\b", lambda found: str(ports[found[0]]), page)
    (installation.folder / "ekbaar.toml").write_text(*blocks(page, "toml"))
    output = typed(installation, "\n".join([SUPERVISOR, *blocks(page, "sh")]))
    assert '"paid_paise":51738' in output
    assert "Open cases: 0." in output
    assert re.findall(r"^advice +(\w+)", output, re.M) == ["settings", "standby", "archiving"]
