"""The pages for the shop's engineer work as they are typed."""

import asyncio
import re
import sys
from collections import Counter
from contextlib import asynccontextmanager

from tests.docs.pages import ROOT, blocks, text_of
from tests.docs.terminal import examples_of, typed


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


@asynccontextmanager
async def python(installation, *arguments):
    """Gives the process, and the address in its first line."""
    process = await asyncio.create_subprocess_exec(
        sys.executable, *arguments, cwd=ROOT, env=installation.environment, stdout=asyncio.subprocess.PIPE
    )
    try:
        yield process, re.search(r"http\S+\w", (await process.stdout.readline()).decode())[0]
    finally:
        if process.returncode is None:
            process.kill()
        await process.wait()


async def test_the_smallest_shop_fulfils_a_paid_order_and_the_example_shop_starts(installation, session):
    installation.dev()
    typed(installation, "\n".join(blocks(text_of("quick-start"), "sh")[1:3]))
    source = blocks(text_of("integration"), "python")[0].replace(".ekbaar/", f"{installation.data.path}/")
    async with installation.market(session) as market, python(installation, "-c", source) as (shop, pay_url):
        (checkout,) = (await market.get("/checkouts"))["items"]
        assert checkout["pay_url"] == pay_url
        await market.finish(await market.pay(checkout))
        said, _ = await shop.communicate()
        assert (shop.returncode, said.decode()) == (0, f"Fulfil {checkout['order_id']}\n")

    async with (
        python(installation, "-m", "examples.shop", "--port", "0") as (_, url),
        session.get(url) as page,
    ):
        assert (page.status, "Buy" in await page.text()) == (200, True)
