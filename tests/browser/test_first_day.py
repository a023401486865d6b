"""A new marketplace with ordinary accounts and its own bank, run by the commands that its people would type."""

import asyncio
import json
from pathlib import Path

from tests.browser.test_paying import expect_heading, press
from tests.market import DAY, order
from tests.processes.conftest import installation

__all__ = ["installation"]

SETTINGS = """
escrow_account = "main"

[routes]
upi_intent = [{ provider = "razorpay" }]
upi_qr = [{ provider = "cashfree" }]

[payout_providers.bank_file]
layout = "hdfc"
client_code = "SHOP"
"""


async def test_a_cart_is_paid_settled_paid_out_by_bank_file_and_reconciled(installation, session, browser):
    async def ekbaar(*arguments, key=""):
        return await asyncio.to_thread(installation.output, *arguments, EKBAAR_OPERATOR_KEY=key)

    async def from_sandbox(path, name, upload=None):
        url = f"{market.addresses.sandbox_url}/control/{path}"
        async with session.request("POST" if upload else "GET", url, data=upload) as response:
            assert response.status == 200, await response.text()
            (installation.folder / name).write_bytes(await response.read())
        return name

    (installation.folder / "ekbaar.toml").write_text(SETTINGS)
    installation.dev()
    async with installation.market(session) as market:
        await market.add_sellers()
        for seller_id in ("silks", "wool"):
            assert (await market.add_bank_account(seller_id))["status"] == "VERIFIED"
        for provider in ("razorpay", "cashfree"):
            await market.control("quirks", provider=provider, upi_disabled=True)
            await market.control("billing", provider=provider, fees="separate")

        for method in ("UPI app", "UPI QR code"):
            checkout = await market.checkout(order("silks", 1180_00), order("wool", 2100_00))
            page = await browser.open(checkout["pay_url"], phone=True)
            await press(page, method)
            await press(page, "Approve")
            await expect_heading(page, "Payment successful")
            await page.close()
            for each in checkout["seller_orders"]:
                await market.post(f"/seller-orders/{each['id']}/delivered", {})
        await market.wait(9 * DAY)
        owed = {name: await market.seller_balance(name) for name in ("silks", "wool")}

        maker, checker = [await market.operator(name, "finance") for name in ("asha", "ravi")]
        [draft] = (await market.get("/bank-files"))["items"]
        asked = await ekbaar("bank-files", "release", draft["id"], "--reason", "Daily", "--json", key=maker)
        await ekbaar("approvals", "approve", json.loads(asked)["id"], key=checker)
        file = installation.folder / Path(
            (await ekbaar("bank-files", "download", draft["id"], key=maker)).strip()
        )
        await from_sandbox(f"bank/files?name={file.name}", "receipt", file.read_bytes())
        response = await from_sandbox("bank/files/1/response", "response.csv")
        await ekbaar("bank-files", "import-response", response, key=maker)

        for provider in ("razorpay", "cashfree"):
            await market.control("billing/collect", provider=provider)
        await market.wait(DAY)
        await ekbaar("recon", "import", await from_sandbox("files/bank", "statement.csv"))
        await ekbaar("recon", "run")

        assert await market.cases() == []
        for name, (_, _, in_transit_paise, _) in owed.items():
            assert in_transit_paise > 0
            assert await market.seller_balance(name) == (0, 0, 0, in_transit_paise)
        assert sorted(await market.provider_amounts("payouts")) == sorted(each[2] for each in owed.values())
        balances = await market.balances()
        assert [
            name for name in balances if name.startswith(("suspense", "provider_rec", "provider_pay"))
        ] == []
        assert balances["provider_fees"] >= 2 * 65_60
        assert "Our own, to withdraw" in await ekbaar("report", "cover")
        assert "FAIL" not in await ekbaar("audit")
