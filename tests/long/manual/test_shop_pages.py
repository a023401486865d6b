"""The pages for the shop's engineer work as they are typed."""

import re
import socket
import sys
from collections import Counter

from tests.docs.pages import ROOT, blocks, text_of
from tests.docs.terminal import SUPERVISOR, examples_of, typed

GUIDES = ["take-a-payment", "handle-a-return", "mobile-app", "pay-a-seller"]
END_OF_STEP = "-- end of step --"


async def test_the_quick_start_makes_the_journals_that_the_ledgers_page_shows(installation, session):
    installation.dev()
    output = typed(installation, examples_of("quick-start"))
    for shown in (
        '"status":"SUCCEEDED"',
        '"type":"refund.succeeded"',
        '"paid_paise":51738',
        "Open cases: 0.",
    ):
        assert shown in output

    shown = Counter()
    for kind, *sides in re.findall(
        r"^\| [^`|][^|]* \| `(\w+)` \|([^|]*)\|([^|]*)\|$", text_of("ledger"), re.M
    ):
        for side, sign in zip(sides, (1, -1), strict=True):
            for account, rupees in re.findall(r"`(\S+)` ([\d,]+\.\d\d)", side):
                shown[kind, account] = sign * int(re.sub(r"\D", "", rupees))
    async with installation.market(session) as market, market.database.connection() as connection:
        booked = await connection.fetch(
            "SELECT kind, account, sum(amount_paise) FROM journals JOIN entries ON journal_id = id GROUP BY 1, 2"
        )
    assert shown == {(kind, account): paise for kind, account, paise in booked}


def steps_of(guide):
    """Each block of commands, with the reply that the guide shows under it. A block with none prints nothing."""
    return re.findall(r"^```sh\n(.*?)^```\n(?:\n```(?:json|text)\n(.*?)^```)?", guide, re.S | re.M)


def matches(shown, printed):
    """In a reply that a guide shows, an ellipsis stands for part of one string."""
    return re.fullmatch(re.escape(shown.strip()).replace("…", '[^"]+'), printed.strip())


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return str(server.getsockname()[1])


async def test_each_guide_prints_the_replies_that_it_shows_and_the_example_shop_starts(installation, session):
    port = free_port()
    guides = {name: text_of(f"guides/{name}").replace("8200", port) for name in GUIDES}
    (installation.folder / "listener.py").write_text(*blocks(guides["take-a-payment"], "python"))
    (installation.folder / "ekbaar.toml").write_text(*blocks(guides["mobile-app"], "toml"))
    installation.dev()

    functions, sellers = blocks(text_of("quick-start"), "sh")[1:3]
    typed(installation, functions + sellers)
    for name, guide in guides.items():  # Each in a new shell, so that none can lean on another's variables.
        commands, replies = zip(*steps_of(guide), strict=True)
        output = typed(installation, SUPERVISOR + functions + f"echo '{END_OF_STEP}'\n".join(commands))
        for shown, printed in zip(replies, output.split(END_OF_STEP), strict=True):
            assert matches(shown, printed), f"{name} shows:\n{shown}but printed:{printed}"

    _, line = installation.start(
        "--port", "0", command=[sys.executable, "-m", "examples.shop"], until="http", PYTHONPATH=str(ROOT)
    )
    async with session.get(re.search(r"http\S+\w", line)[0]) as page:
        assert (page.status, "Buy" in await page.text()) == (200, True)
