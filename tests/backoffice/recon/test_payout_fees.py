"""A current account's payout fees, which the provider collects once a day."""


async def test_the_daily_debit_for_fees_clears_what_was_accrued_with_no_case(open_finance):
    finance, market = await open_finance(only="razorpay", return_window_days=0)
    for seller_id in ("silks", "wool"):
        await market.add_bank_account(seller_id)
        await market.earn(seller_id, 500_00)
    await market.control("quirks", provider="razorpay", current_account=True)
    returned, _ = await market.run_payouts()
    assert (await market.balances())["provider_payable:razorpay"] == 4_72

    await finance.pass_working_days(1)
    await finance.morning()
    assert "provider_payable:razorpay" not in await market.balances()

    # The fee of a returned payout is set against later ones.
    await market.control("payouts/return", reference=returned["id"], reason="bank_down")
    await market.earn("wool", 200_00)
    await market.earn("silks", 200_00)
    await market.run_payouts()
    await finance.pass_working_days(3)
    await finance.morning()
    balances = await market.balances()
    assert ("provider_payable:razorpay" in balances, await market.cases()) == (False, [])
    assert balances["bank:main"] == await finance.bank_balance()
    assert (await finance.download("bank")).count(b"RZP FEES") == 2
