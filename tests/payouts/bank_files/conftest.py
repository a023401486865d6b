import pytest

from tests.payouts.bank_files.bank import ACCOUNTS, Bank


@pytest.fixture
def open_bank(open_market):
    """Both sellers are verified by penny drops at RazorpayX, and paid by file. Delivery releases money at once."""

    async def open_one(**section):
        market = await open_market(
            return_window_days=0, payout_terms={"minimum_paise": 0}, payout_providers={"bank_file": section}
        )
        bank = Bank(market)
        await bank.begin()
        for seller_id, number in ACCOUNTS.items():
            await market.add_bank_account(seller_id, number)
        return bank, market

    return open_one


@pytest.fixture
def released(open_bank):
    async def release(**section):
        bank, market = await open_bank(**section)
        return bank, market, await bank.release(await bank.draft(silks=100_00, wool=200_00))

    return release
