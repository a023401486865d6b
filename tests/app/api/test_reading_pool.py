import asyncio
import re
from contextlib import AsyncExitStack

from tests.app.api.test_unknown_input import HANDLERS, returns_page
from tests.market import DAY


async def test_a_buyer_pays_while_twenty_readers_wait_for_the_ledger(market):
    async with market.database.transaction() as connection:
        await connection.execute("LOCK running_balances, balances")
        paths = ["trial-balance", "accounts", "accounts/commission", "accounts/commission/statement"] * 5
        reading = [asyncio.create_task(market.call("GET", f"/ledger/{path}")) for path in paths]
        assert (await market.pay())["next_action"]
        assert not any(each.done() for each in reading)
    assert {each.status for each in await asyncio.gather(*reading)} == {200}


async def test_no_list_and_no_read_of_the_ledger_needs_a_connection_of_the_buyers(market, monkeypatch):
    services = market.stack.services
    await market.add_bank_account("silks")
    await market.earn("silks", 100_00)
    await market.skip(9 * DAY)
    (payout,) = await market.run_payouts() or await market.payouts()
    key = await services.keys.authenticate(market.addresses.api_key)
    subscriber = await market.post("/subscribers", {"name": "shop", "url": market.addresses.api_url})

    async def known(*_):
        return key

    async def nothing_to_publish(_):
        return 0

    # Each of these is one small statement, which all callers share.
    monkeypatch.setattr(type(services.keys), "authenticate", known)
    monkeypatch.setattr(type(services.key_rate_limiter), "acquire", known)
    monkeypatch.setattr(services.outbox._publisher, "submit", nothing_to_publish)
    ids = {
        "account": "commission",
        "subscriber_id": subscriber["id"],
        "seller_id": "silks",
        "payout_id": payout["id"],
    }
    paths = [
        re.sub(r"{(\w+)[^}]*}", lambda name: ids[name[1]], path.removeprefix("/v1"))
        + "?cause_id=x" * path.endswith("/journals")
        for _, path, handler in HANDLERS
        if path.startswith("/v1") and (returns_page(handler) or "/ledger/" in path) and path != "/v1/routes"
    ]
    async with AsyncExitStack() as held:
        for _ in range(services.settings.database_connections):
            await held.enter_async_context(services.database.connection())
        replies = await asyncio.gather(*(market.call("GET", path) for path in paths))
    assert len(paths) > 25
    assert [path for path, reply in zip(paths, replies, strict=True) if reply.status != 200] == []
    await market.call_ok("DELETE", f"/subscribers/{subscriber['id']}")
