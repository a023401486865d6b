"""A little of everything that a marketplace does, so that there is one of each thing to look at."""

from ekbaar.devkit.stack.client import Client
from tests.market import DAY, bearer, order

ACCOUNT_NUMBERS = {"silks": "50100234567891", "wool": "50100987654321"}


async def play(market, receiver):
    """Returns the secrets that it was shown on the way."""
    await market.start_in_may()
    subscriber = await market.post("/subscribers", {"name": "shop", "url": receiver.url})
    for seller_id, number in ACCOUNT_NUMBERS.items():
        await market.add_bank_account(seller_id, number)
    checkouts = []
    for provider in market.stack.services.settings.providers:
        for method in ("upi_intent", "card"):
            payment = await market.delivered(order("silks", 900_00), order("wool", 500_00), method=method)
            assert payment["provider"] == provider
            checkouts.append(await market.checkout_of(payment))
        await market.refund(payment, 100_00, seller_order_id=checkouts[-1]["seller_orders"][0]["id"])
        for status in ("open", "lost"):
            await market.control("disputes", reference=(await market.paid())["id"], status=status)
        await market.finish(await market.paid(), again=True)
        await market.finish(await market.pay(), "failure")
        await market.fault("any", "http_502", provider)  # so that the next buyers go to the next aggregator
    await market.try_to_pay(await market.checkout())
    await market.clear_faults()

    await market.skip(8 * DAY)
    await market.run_payouts()
    payouts = await market.payouts()
    await market.control("payouts/return", reference=payouts[0]["id"])
    await Client(market.session, market.addresses).import_statement()
    await market.stack.services.recon.run_now()
    rule = {"contains": "MAINT CHRG", "direction": "debit", "max_paise": 1000_00, "account": "bank_charges"}
    await market.approved("bank_rule", **rule)
    maker = await market.operator("maker", "finance")
    lines = [{"account": "write_offs", "debit_paise": 100}, {"account": "suspense", "credit_paise": 100}]
    for _ in range(3):
        await market.post(
            "/approvals", {"kind": "adjustment", "reason": "Dust", "lines": lines}, **bearer(maker)
        )
    await market.paid()
    await market.pay()
    await market.checkout()
    await market.wait()
    return [subscriber["secret"], maker, *(each["pay_url"].rpartition("/")[2] for each in checkouts)]
