import asyncio
import stat

import aiohttp
import pytest

from tests.market import HOUR, eventually


async def test_after_kill_9_in_mid_call_work_is_looked_up_and_finished_once(installation, session):
    process = installation.dev()
    before = installation.data.read_addresses()
    assert stat.S_IMODE(installation.data.addresses_file.stat().st_mode) == 0o600
    async with installation.market(session) as market:
        paid, checkout = await market.paid(), await market.checkout()
        await market.wait(60)
        # The aggregator acts on the payment and not on the refund, and neither reply arrives.
        await market.fault("payment", "hold_reply", "razorpay", times=1)
        await market.fault("refund", "timeout", "razorpay", times=1)
        paying = asyncio.create_task(market.pay(checkout, key="k"))
        refund = await market.refund(paid, 40_00)

        async def both_are_in_flight():
            return len(await market.calls("payment")) == 2 and await market.calls("refund")

        (first_send,) = await eventually(both_are_in_flight)
        process.kill()
        process.wait()
        with pytest.raises(aiohttp.ClientError):
            await paying

    installation.dev()
    assert installation.data.read_addresses() == before
    async with installation.market(session) as market:
        (attempt,) = (await market.checkout_of(checkout))["payments"]
        await market.control("pay", reference=attempt["id"], outcome="success", webhooks=False)
        await market.wait(HOUR)

        assert ((await market.pay(checkout, key="k"))["id"], await market.calls("order")) == (
            attempt["id"],
            [],
        )
        assert (await market.reload(attempt))["status"] == "SUCCEEDED"
        check, resend = [call for call in await market.calls() if "refund" in call["path"]]
        assert check["method"] == "GET"
        assert (resend["idempotency_key"], resend["body"]) == (
            first_send["idempotency_key"],
            first_send["body"],
        )
        assert ((await market.reload(refund))["status"], await market.provider_amounts("refunds")) == (
            "SUCCEEDED",
            [40_00],
        )
